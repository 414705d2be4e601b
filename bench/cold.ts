// A tenant whose rows lie scattered on a slow disk, with none of them in the cache.
import { type Dataset, part, projects, scatter, TODAY } from "./datasets.ts";
import type { Method } from "./methods.ts";
import { command, library } from "./product.ts";
import type { Scenario } from "./scenarios.ts";

const PROJECTS = 100;
const NETWORK_DISK = { readMs: 0.5 };

/** A block for each row, so that the application never finds one in the cache. */
export const READER_BLOCKS = 6_000;

function child(name: string, parent: string, rows: number, parentId: string): string {
  return `
    CREATE TABLE ${name} AS SELECT g AS id, (${parentId})::bigint AS parent_id, repeat('x', 100) AS body
      FROM generate_series(1, ${rows}::bigint) g;
    ALTER TABLE ${name} ADD PRIMARY KEY (id), ADD FOREIGN KEY (parent_id) REFERENCES ${parent} ON DELETE CASCADE;
    CREATE INDEX ON ${name} (parent_id);`;
}

/** Project 1 has a hundredth of each table, and its issues are the ones that have expired. */
function scattered(reactions: number): Dataset {
  const [issues, notes] = [PROJECTS * part(reactions, 0.01 / PROJECTS), part(reactions, 0.1)];
  const sql = `${projects(PROJECTS)}
    ${child("issues", "projects", issues, `1 + g % ${PROJECTS}`)}
    ALTER TABLE issues ADD closed_at timestamptz; CREATE INDEX ON issues (closed_at);
    UPDATE issues SET closed_at = timestamptz '${TODAY}' - CASE parent_id WHEN 1 THEN interval '60 days' ELSE '1 day' END;
    CLUSTER issues USING issues_pkey;
    ${child("notes", "issues", notes, `1 + (g * 7919) % ${issues}`)}
    ${child("reactions", "notes", part(reactions, 1), scatter(notes))}
    CREATE SCHEMA application;
    CREATE TABLE application.pages WITH (fillfactor = 10) AS SELECT repeat('x', 1000) FROM generate_series(1, ${READER_BLOCKS})`;
  return {
    sql,
    path: ["issues", "notes", "reactions"],
    config: { retention: { old: { table: "issues", column: "closed_at", olderThan: "30 days", vacuum: false } } },
    plain: "DELETE FROM issues WHERE parent_id = 1",
  };
}

/** Project 1 has a hundredth of each of some tables, which have nothing below them. */
function flat(rows: number, tables: number): Dataset {
  const names = Array.from({ length: tables }, (_, i) => `events_${i}`);
  // It has a row in each at any scale.
  const owner = `CASE g WHEN 1 THEN 1 ELSE ${scatter(PROJECTS)} END`;
  const children = names.map((name) => child(name, "projects", part(rows, 1 / tables), owner));
  return { sql: [projects(PROJECTS), ...children].join(""), path: [] };
}

export function coldScenarios(million: number): { usual: Scenario[]; extra: Scenario[] } {
  const cold = { dataset: scattered(2 * million), slowDisk: NETWORK_DISK };
  const title = "Cold: 22k rows, 1% of three levels";
  return {
    usual: [
      { ...cold, name: "cold", title, methods: ["native", "drain", "fast", "no-read-ahead", "django"] },
      {
        ...cold,
        name: "cold-chosen",
        title: "Cold: the same rows, by their issues",
        methods: ["plain", "where", "policy"],
      },
      {
        ...cold,
        name: "cold-capped",
        title: "Cold, at 3,000 reads a second",
        methods: ["native", "drain", "no-read-ahead"],
        slowDisk: { ...NETWORK_DISK, readsPerSecond: 3_000 },
        hasReader: true,
      },
      {
        ...cold,
        name: "cold-flat",
        title: "Cold: 20k direct children, 1% of 12 tables",
        dataset: flat(2 * million, 12),
        methods: ["native", "drain"],
      },
    ],
    extra: [{ ...cold, name: "cold-reads", title, methods: ["native", "plan", "export"] }],
  };
}

export const COLD_METHODS = {
  "no-read-ahead": { title: "pg-drain, `readAhead: 0`", prepare: library({ readAhead: 0 }) },
  where: { title: "pg-drain, `--where`", prepare: command("run issues --where parent_id=1 --yes") },
} satisfies Record<string, Method>;
