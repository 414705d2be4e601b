// Project 1 is the one that goes. Keys and indexes are added after the rows, which is much faster.

const PROJECTS =
  "CREATE TABLE projects AS SELECT id::bigint, 0 AS touched FROM generate_series(1, 20) id; ALTER TABLE projects ADD PRIMARY KEY (id);";

/** Spreads `g` over 1 to `count` with no pattern that follows physical order. */
const scatter = (count: number): string => `1 + (hashint8(g) & 2147483647) % ${count}`;

function child(name: string, parent: string, rows: number, parentId: string): string {
  return `
    CREATE TABLE ${name} AS SELECT g AS id, (${parentId})::bigint AS parent_id, 0 AS touched FROM generate_series(1, ${rows}::bigint) g;
    ALTER TABLE ${name} ADD PRIMARY KEY (id);
    CREATE INDEX ON ${name} (parent_id);
    ALTER TABLE ${name} ADD FOREIGN KEY (parent_id) REFERENCES ${parent} ON DELETE CASCADE;`;
}

export interface Dataset {
  readonly sql: string;
  /** The tables from the project down to its deepest rows. */
  readonly path: readonly string[];
}

/** `rows` children, which are one in `projects` rows of their table. */
export function directChildren(rows: number, projects: number): Dataset {
  return { sql: PROJECTS + child("events", "projects", rows * projects, `1 + g % ${projects}`), path: ["events"] };
}

/** About `rows` rows: 1% issues, 19% notes and 80% reactions, each half of its table. */
export function threeLevels(rows: number): Dataset {
  const [issues, notes, reactions] = [0.02 * rows, 0.38 * rows, 1.6 * rows];
  const sql = [
    child("issues", "projects", issues, "1 + g % 2"),
    child("notes", "issues", notes, scatter(issues)),
    child("reactions", "notes", reactions, scatter(notes)),
  ];
  return { sql: PROJECTS + sql.join(""), path: ["issues", "notes", "reactions"] };
}

/** 10,000 issues, one of which holds nine tenths of their million notes. */
export function oneHeavyChild(): Dataset {
  const notes = child(
    "notes",
    "issues",
    2_000_000,
    `CASE WHEN g % 20 < 9 THEN 10000 WHEN g % 20 = 9 THEN 2 * (${scatter(10_000)}) ELSE 2 * (${scatter(10_000)}) - 1 END`,
  );
  return { sql: PROJECTS + child("issues", "projects", 20_000, "1 + g % 2") + notes, path: ["issues", "notes"] };
}

/** 300 tables, of which the project has rows in three: 2,000 issues, 20,000 notes and a million events. */
export function wideGraph(): Dataset {
  const empty = (parent: string, count: number): string[] =>
    Array.from({ length: count }, (_, i) => child(`${parent}_${i}`, parent, 0, "1"));
  const sql = [
    child("issues", "projects", 4_000, "1 + g % 2"),
    child("notes", "issues", 40_000, scatter(4_000)),
    child("events", "projects", 2_000_000, "1 + g % 2"),
    ...empty("projects", 236),
    ...empty("issues", 50),
    ...empty("notes", 10),
  ];
  return { sql: PROJECTS + sql.join(""), path: ["issues", "notes"] };
}

export const SMALL_PARENTS = 10_000;

/** Projects with 5 issues and 10 notes each. */
export function smallParents(): Dataset {
  const sql = [
    PROJECTS.replace("20", String(2 * SMALL_PARENTS)),
    child("issues", "projects", 10 * SMALL_PARENTS, `1 + g % ${2 * SMALL_PARENTS}`),
    child("notes", "issues", 20 * SMALL_PARENTS, `1 + g % ${10 * SMALL_PARENTS}`),
  ];
  return { sql: sql.join(""), path: ["issues", "notes"] };
}

export const RETENTION_DAYS = 75;

/**
 * 200,000 workflows that ended over the last 100 days, so that a quarter have expired. Each has 10 steps from the 25
 * days before its end, and steps lie in the order of their creation: those of one workflow are far apart.
 */
export function workflows(hasForeignKey: boolean): Dataset {
  const sql = `
    SELECT setseed(0);
    CREATE TABLE workflows AS
      SELECT g AS id, now() - interval '100 days' * (1 - g / 200000.0) AS ended_at, repeat('w', 100) AS payload
      FROM generate_series(1, 200000::bigint) g;
    CREATE TABLE steps AS
      SELECT id AS workflow_id, n, ended_at - interval '25 days' * random() AS created_at, repeat('s', 100) AS payload
      FROM workflows, generate_series(1, 10) n ORDER BY created_at;
    ALTER TABLE workflows ADD PRIMARY KEY (id);
    ALTER TABLE steps ADD PRIMARY KEY (workflow_id, n);
    CREATE INDEX ON workflows (ended_at);
    CREATE INDEX ON steps (created_at);
    ${hasForeignKey ? "ALTER TABLE steps ADD FOREIGN KEY (workflow_id) REFERENCES workflows ON DELETE CASCADE" : ""}`;
  return { sql, path: [] };
}
