import { part, scatter } from "./datasets.ts";
import type { Scenario } from "./scenarios.ts";

const KEPT = 50;
const policy = { table: "builds", column: "at", keepNewest: { rows: KEPT, per: ["project_id"] }, vacuum: false };

const plain = `
  DELETE FROM builds WHERE id IN (SELECT id FROM (
    SELECT id, rank() OVER (PARTITION BY project_id ORDER BY at DESC) FROM builds) ranked WHERE rank > ${KEPT})`;

/** Projects have 100 builds on average, so about half go. */
export function keepNewest(builds: number): Scenario {
  const sql = `
    CREATE TABLE builds AS
    SELECT g AS id, ${scatter(Math.ceil(builds / 100))} AS project_id, '2020-01-01'::timestamptz + g * interval '1 second' AS at
    FROM generate_series(1, ${part(builds, 1)}::bigint) g;
    ALTER TABLE builds ADD PRIMARY KEY (id);
    CREATE INDEX ON builds (project_id, at);
    CREATE TABLE logs AS SELECT id, id AS build_id FROM builds WHERE id % 10 = 0;
    CREATE INDEX ON logs (build_id);
    ALTER TABLE logs ADD FOREIGN KEY (build_id) REFERENCES builds ON DELETE CASCADE;`;
  return {
    name: "keep-newest",
    title: `Keep each project's newest ${KEPT} of 200k builds`,
    dataset: { sql, path: ["builds", "logs"], config: { retention: { old: policy } }, plain },
    methods: ["plain", "policy"],
  };
}
