import assert from "node:assert/strict";
import type { Pool } from "pg";
import { parseConfig } from "../../src/config/schema.ts";
import { definitionOf, findPolicy } from "../../src/retention/policy.ts";

const TABLES = ["projects", "issues", "comments", "bookmarks", "events", "payloads"];

/** The workers get schema `public`. Its twin `native` gets the same rows, and plain DELETEs. */
const inBothSchemas = (sql: string): string =>
  ["native", "public"].map((schema) => `SET LOCAL search_path = ${schema}; ${sql};`).join("\n");

const SCHEMA = `
  CREATE TABLE projects (id int PRIMARY KEY);
  CREATE TABLE issues (id bigint PRIMARY KEY, project_id int NOT NULL REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE comments (id bigint PRIMARY KEY, issue_id bigint NOT NULL REFERENCES issues ON DELETE CASCADE);
  CREATE TABLE bookmarks (id bigint PRIMARY KEY, issue_id bigint REFERENCES issues ON DELETE SET NULL);
  CREATE TABLE events (id bigint PRIMARY KEY, at timestamptz NOT NULL);
  CREATE TABLE payloads (id bigint PRIMARY KEY, event_id bigint NOT NULL REFERENCES events ON DELETE CASCADE);
  CREATE INDEX ON issues (project_id); CREATE INDEX ON comments (issue_id); CREATE INDEX ON bookmarks (issue_id);
  CREATE INDEX ON events (at); CREATE INDEX ON payloads (event_id)`;

export const SETTINGS = {
  parents: { projects: {} },
  retention: { events: { table: "events", column: "at", olderThan: "7 days" } },
};

const DEFINITION = definitionOf(findPolicy(parseConfig(SETTINGS), "events"));

/** Feeds the queue, and knows from the native twin how everything must end. */
export class Workload {
  readonly #pool: Pool;
  #projects = 0;
  #events = 0;

  constructor(pool: Pool) {
    this.#pool = pool;
  }

  async install(): Promise<void> {
    await this.#pool.query(`
      CREATE SCHEMA native; ${inBothSchemas(SCHEMA)}
      CREATE TABLE native.counts (key text PRIMARY KEY, deleted jsonb, updated jsonb);
      CREATE TABLE native.deleted_comments (id bigint);
      CREATE TABLE native.expired (events bigint, payloads bigint);
      ${inBothSchemas(this.#newProjects(3, 50).sql)}`);
  }

  /** Adds projects of about four rows an issue, and requests their drains. */
  async drainProjects(projects: number, issuesEach: number): Promise<void> {
    const { first, last, sql } = this.#newProjects(projects, issuesEach);
    const isNew = `BETWEEN ${first} AND ${last}`;
    await this.#pool.query(`${inBothSchemas(sql)}
      SET LOCAL search_path = native;
      INSERT INTO counts
      SELECT project_id,
             jsonb_build_object('public.projects', 1, 'public.issues', count(DISTINCT i.id), 'public.comments', count(DISTINCT c.id)),
             jsonb_build_object('public.bookmarks', count(DISTINCT b.id))
      FROM issues i JOIN comments c ON c.issue_id = i.id LEFT JOIN bookmarks b ON b.issue_id = i.id
      WHERE project_id ${isNew} GROUP BY project_id;
      INSERT INTO deleted_comments SELECT c.id FROM comments c JOIN issues i ON i.id = issue_id WHERE project_id ${isNew};
      DELETE FROM projects WHERE id ${isNew};
      SELECT count(pgdrain.enqueue('public.projects', id::text)) FROM generate_series(${first}, ${last}) id`);
  }

  /** Adds events, nine in ten of them expired, and requests a run. Does nothing while a run is unfinished. */
  async expireEvents(events: number): Promise<void> {
    if ((await this.unfinished("runs")) > 0) return;
    const ids = `generate_series(${this.#events + 1}, ${this.#events + events}) id`;
    this.#events += events;
    const isExpired = "at < now() - interval '7 days'";
    await this.#pool.query(`${inBothSchemas(`
        INSERT INTO events SELECT id, CASE WHEN id % 10 = 0 THEN now() ELSE now() - interval '30 days' - id * interval '1 s' END FROM ${ids};
        INSERT INTO payloads SELECT id * 2 + n, id FROM ${ids}, generate_series(0, 1) n`)}
      ANALYZE events;
      SET LOCAL search_path = native;
      INSERT INTO expired SELECT count(DISTINCT e.id), count(*) FROM events e JOIN payloads ON event_id = e.id WHERE ${isExpired};
      DELETE FROM events WHERE ${isExpired};
      INSERT INTO pgdrain.runs (policy, definition, requested_by) VALUES ('events', '${DEFINITION}', 'faults')`);
  }

  unfinished(table: "drains" | "runs"): Promise<number> {
    return this.number(`SELECT count(*) FROM pgdrain.${table} WHERE finished_at IS NULL`);
  }

  /** Differs whenever a batch has changed rows, a hook has been called or some work has ended. */
  async remainder(): Promise<string> {
    const { rows } = await this.#pool.query(`
      SELECT (SELECT count(*) FROM pgdrain.deliveries) AS owed,
             (SELECT ROW(count(finished_at), max(progress_at)) FROM pgdrain.drains) AS drains,
             (SELECT ROW(count(finished_at), max(progress_at)) FROM pgdrain.runs) AS runs`);
    return JSON.stringify(rows);
  }

  /** The batches that drains have committed so far. */
  batches(): Promise<number> {
    return this.number("SELECT sum(batches) FROM pgdrain.drains");
  }

  async number(sql: string): Promise<number> {
    return Number((await this.#pool.query({ text: sql, rowMode: "array" })).rows[0]?.[0]);
  }

  /** Throws unless the rows are the twin's and every count is exact. Gives a summary. */
  async verify(): Promise<string> {
    for (const table of TABLES) {
      const [ours, native] = [`TABLE public.${table}`, `TABLE native.${table}`];
      const differing = `SELECT count(*) FROM ((${ours} EXCEPT ${native}) UNION ALL (${native} EXCEPT ${ours})) rows`;
      assert.equal(await this.number(differing), 0, `Rows of ${table} differ from the native end state`);
    }
    const wrong = await this.#pool.query(`
      SELECT key, status, error, deleted_by_table, deleted, updated_by_table, updated
      FROM native.counts FULL JOIN pgdrain.drains ON parent_key ->> 'id' = key
      WHERE (status, deleted_by_table, updated_by_table, partial_rows) IS DISTINCT FROM ('completed', deleted, updated, '[]') LIMIT 3`);
    assert.deepEqual(wrong.rows, [], `Drains ended wrongly: ${JSON.stringify(wrong.rows)}`);

    const failed = await this.#pool.query("SELECT status, error FROM pgdrain.runs WHERE status <> 'completed'");
    assert.deepEqual(failed.rows, []);
    for (const table of ["events", "payloads"]) {
      const counted = await this.number(`
        SELECT sum((tally ->> 'public.${table}')::bigint)
        FROM pgdrain.runs, jsonb_array_elements(jsonb_path_query_array(history, '$[*].deletedByTable') || deleted_by_table) tally`);
      assert.equal(counted, await this.number(`SELECT sum(${table}) FROM native.expired`), `Miscounted ${table}`);
    }

    const drains = await this.number("SELECT count(*) FROM pgdrain.drains");
    const runs = await this.number("SELECT count(*) FROM pgdrain.runs");
    const drained = await this.number("SELECT sum(value::bigint) FROM native.counts, jsonb_each_text(deleted)");
    const expired = await this.number("SELECT sum(events + payloads) FROM native.expired");
    return `${drains} drains deleted ${drained} rows and ${runs} retention runs ${expired}`;
  }

  /** Throws unless these are exactly the comments that have gone. Repeats are allowed. */
  async verifyDelivered(ids: readonly string[]): Promise<void> {
    const { rows } = await this.#pool.query<{ id: string }>("TABLE native.deleted_comments");
    const delivered = new Set(ids);
    assert.equal(rows.filter(({ id }) => !delivered.has(id)).length, 0, "afterDelete missed rows");
    assert.equal(delivered.size, rows.length, "afterDelete was given rows that stay");
  }

  #newProjects(projects: number, issuesEach: number): { first: number; last: number; sql: string } {
    const first = this.#projects + 1;
    this.#projects += projects;
    const last = this.#projects;
    const issues = `FROM issues WHERE project_id BETWEEN ${first} AND ${last}`;
    const sql = `
      INSERT INTO projects SELECT generate_series(${first}, ${last});
      INSERT INTO issues SELECT p * 10000000::bigint + n, p FROM generate_series(${first}, ${last}) p, generate_series(0, ${issuesEach - 1}) n;
      INSERT INTO comments SELECT id * 10 + generate_series(0, id % 5), id ${issues};
      INSERT INTO bookmarks SELECT id, id ${issues} AND id % 10 = 0`;
    return { first, last, sql };
  }
}
