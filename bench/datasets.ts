// Project 1 is the one that goes. Keys and indexes are added after the rows, which is much faster.
import type { Config } from "../src/index.ts";

export interface Dataset {
  readonly sql: string;
  /** Busy tables below the project, from the top down. */
  readonly path: readonly string[];
  /** What pg-drain must be told about this schema. */
  readonly config?: Config;
  /** How many projects go, if more than the first. */
  readonly parents?: number;
  /** The SQL for the methods of these names. */
  readonly plain?: string;
  readonly bare?: readonly string[];
}

export const projects = (count = 20): string => `
  CREATE TABLE projects AS SELECT id::bigint, 0 AS touched FROM generate_series(1, ${count}) id;
  ALTER TABLE projects ADD PRIMARY KEY (id);`;

/** Spreads `g` over 1 to `count` with no pattern that follows physical order. Each seed gives another. */
export const scatter = (count: number, seed = 0): string =>
  `1 + (hashint8extended(g, ${seed}) & 2147483647) % ${count}`;

/** A share of `rows` that is even and not zero at any scale, so that two projects can have half each. */
export const part = (rows: number, share: number): number => 2 * Math.ceil((rows * share) / 2);

function child(name: string, parent: string, rows: number, parentId: string, lacks?: "index" | "foreign key"): string {
  return `
    CREATE TABLE ${name} AS SELECT g AS id, (${parentId})::bigint AS parent_id, 0 AS touched FROM generate_series(1, ${rows}::bigint) g;
    ALTER TABLE ${name} ADD PRIMARY KEY (id);
    ${lacks === "index" ? "" : `CREATE INDEX ON ${name} (parent_id);`}
    ${lacks === "foreign key" ? "" : `ALTER TABLE ${name} ADD FOREIGN KEY (parent_id) REFERENCES ${parent} ON DELETE CASCADE;`}`;
}

function emptyChildren(parent: string, count: number): string {
  return Array.from({ length: count }, (_, i) => child(`${parent}_${i}`, parent, 0, "1")).join("");
}

/** `rows` children, which are one in `owners` rows of their table. */
export function directChildren(rows: number, owners: number): Dataset {
  return { sql: projects() + child("events", "projects", part(rows, owners), `1 + g % ${owners}`), path: ["events"] };
}

/** `rows` children, each with 100 kB of text that does not compress. */
export function largeValues(rows: number): Dataset {
  const text = "SELECT string_agg(md5(n::text), '') FROM generate_series(1, 3125) n";
  const sql = `${projects()} ${child("files", "projects", 0, "1")}
    ALTER TABLE files ADD body text, ALTER body SET STORAGE EXTERNAL;
    INSERT INTO files SELECT g, 1, 0, g || (${text}) FROM generate_series(1, ${part(rows, 1)}) g;`;
  return { sql, path: ["files"] };
}

function levels(issues: number, notes: number, reactions: number, lastLacks?: "foreign key"): Dataset {
  const sql = [
    projects(),
    child("issues", "projects", issues, "1 + g % 2"),
    child("notes", "issues", notes, scatter(issues)),
    child("reactions", "notes", reactions, scatter(notes), lastLacks),
  ];
  return { sql: sql.join(""), path: ["issues", "notes", "reactions"] };
}

/** About `rows` rows: 1% issues, 19% notes and 80% reactions, each half of its table. */
export function threeLevels(rows: number, lastLacks?: "foreign key"): Dataset {
  return levels(part(rows, 0.02), part(rows, 0.38), part(rows, 1.6), lastLacks);
}

/** Three levels, with 40 foreign keys that point at the issues and 12 at the notes. All but two come from empty tables. */
export function manyKeys(rows: number): Dataset {
  const { sql, path } = levels(part(rows, 2 / 13), part(rows, 8 / 13), part(rows, 16 / 13));
  return { sql: sql + emptyChildren("issues", 39) + emptyChildren("notes", 11), path };
}

function twoLevels(issues: number, notes: number, issueId: string, lacks?: "index"): Dataset {
  const sql = child("issues", "projects", issues, "1 + g % 2") + child("notes", "issues", notes, issueId, lacks);
  return { sql: projects() + sql, path: ["issues", "notes"] };
}

/** About `rows` notes, 250 to an issue, whose foreign key has no index. */
export function noIndex(rows: number): Dataset {
  const issues = part(rows, 2 / 250);
  return twoLevels(issues, part(rows, 2), scatter(issues), "index");
}

/** About `rows` notes, 100 to an issue on average, of which the nth largest issue has 1/n as many as the largest. */
export function zipf(rows: number): Dataset {
  const issues = part(rows, 0.01);
  const rank = `floor(power(${issues + 1}, (hashint8(g) & 2147483647) / 2147483648.0::float8))::bigint`;
  // A prime stride spreads the large issues over their table.
  return twoLevels(2 * issues, part(rows, 2), `2 * (1 + ${rank} * 7919 % ${issues}) - g % 2`);
}

/** About `rows` notes, of which one issue holds nine tenths. */
export function oneHeavyChild(rows: number): Dataset {
  const issues = part(rows, 0.01);
  const issueId = `CASE WHEN g % 20 < 9 THEN ${issues} ELSE 2 * (${scatter(issues)}) - (g % 20 > 9)::int END`;
  return twoLevels(2 * issues, part(rows, 2), issueId);
}

/** 300 tables, of which the project has rows in three: `rows` events, 2% as many notes and 0.2% as many issues. */
export function mostlyEmpty(rows: number): Dataset {
  const issues = part(rows, 0.004);
  const { sql, path } = twoLevels(issues, part(rows, 0.04), scatter(issues));
  const empty = emptyChildren("projects", 236) + emptyChildren("issues", 50) + emptyChildren("notes", 10);
  return { sql: sql + child("events", "projects", part(rows, 2), "1 + g % 2") + empty, path };
}

/** Projects with 5 issues and 10 notes each, of which the first half go. */
export function smallParents(count: number): Dataset {
  const parents = part(count, 1);
  const sql = [
    projects(2 * parents),
    child("issues", "projects", 10 * parents, `1 + g % ${2 * parents}`),
    child("notes", "issues", 20 * parents, `1 + g % ${10 * parents}`),
  ];
  return { sql: sql.join(""), path: ["issues", "notes"], parents };
}

export const RETENTION_DAYS = 75;
export const TODAY = new Date().toISOString();

/**
 * Workflows that ended over the last 100 days, of which a quarter, `count`, have expired. None is near the cutoff, so
 * every run takes the same ones. Each has 10 steps from the 25 days before its end, and steps lie in the order of their
 * creation: those of one workflow are far apart.
 */
export function workflows(count: number, lacks?: "foreign key"): Dataset {
  const expired = part(count, 1);
  const days = `99 * (1 - g / ${4 * expired}.0) + CASE WHEN g <= ${expired} THEN 2 ELSE 0 END`;
  const sql = `
    SELECT setseed(0);
    CREATE TABLE workflows AS
      SELECT g AS id, timestamptz '${TODAY}' - interval '24 hours' * (${days}) AS ended_at, repeat('w', 100) AS payload
      FROM generate_series(1, ${4 * expired}::bigint) g;
    CREATE TABLE steps AS
      SELECT id AS workflow_id, n, ended_at - interval '25 days' * random() AS created_at, repeat('s', 100) AS payload
      FROM workflows, generate_series(1, 10) n ORDER BY created_at;
    ALTER TABLE workflows ADD PRIMARY KEY (id);
    ALTER TABLE steps ADD PRIMARY KEY (workflow_id, n);
    CREATE INDEX ON workflows (ended_at);
    CREATE INDEX ON steps (created_at);
    ${lacks ? "" : "ALTER TABLE steps ADD FOREIGN KEY (workflow_id) REFERENCES workflows ON DELETE CASCADE"}`;
  return { sql, path: [] };
}
