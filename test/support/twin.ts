import pg from "pg";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { addCounts } from "../../src/drain/counts.ts";
import { drainSlice } from "../../src/drain/drain.ts";
import { Engine } from "../../src/drain/engine.ts";
import {
  type Batch,
  type Config,
  type Counts,
  DrainError,
  type DrainOptions,
  type Observer,
  type Parent,
  type Progress,
  type SavedState,
} from "../../src/index.ts";
import { createDatabase, serverUrl, type TestDatabase } from "./database.ts";

export const BATCH_SIZE = 20;

/** Project 1 is the one to drain. Project 2 has as much below it, and must keep it all. */
export const PROJECTS = `
  CREATE TABLE projects (id int PRIMARY KEY, doomed boolean NOT NULL DEFAULT true);
  INSERT INTO projects VALUES (1), (2);`;
export const PROJECT: Parent = { table: "projects", key: 1 };
export const DELETE_PROJECT = "DELETE FROM projects WHERE id = 1";

/** A table with `each` rows for every row of `parent`, numbered in the parents' order. Its key is `<singular>_id`. */
export function below(parent: string, table: string, each: number, action: string | null = "CASCADE") {
  const column = `${parent.slice(0, -1)}_id`;
  return `
    CREATE TABLE ${table} (id int PRIMARY KEY, ${column} int ${action ? `REFERENCES ${parent} ON DELETE ${action}` : ""});
    CREATE INDEX ON ${table} (${column});
    INSERT INTO ${table} SELECT row_number() OVER (ORDER BY p.id), p.id FROM ${parent} p, generate_series(1, ${each});`;
}

/** Gives `table` a further indexed key, filled with the SQL expression `value`. */
export function pointer(table: string, column: string, target: string, action: string, value: string) {
  return `
    ALTER TABLE ${table} ADD ${column} int;
    UPDATE ${table} SET ${column} = ${value};
    ALTER TABLE ${table} ADD FOREIGN KEY (${column}) REFERENCES ${target} ON DELETE ${action};
    CREATE INDEX ON ${table} (${column});`;
}

/** A trigger and its function, both called `name`. */
export function trigger(name: string, when: string, body: string, each = "ROW") {
  return `
    CREATE FUNCTION ${name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${body}; END $$;
    CREATE TRIGGER ${name} ${when} FOR EACH ${each} EXECUTE FUNCTION ${name}();`;
}

export function engineOn(source: { pool: pg.Pool }, config: Config = {}) {
  return new Engine(source.pool, parseConfig({ batchSize: BATCH_SIZE, ...config }));
}

const MOST_SLICES = 1_000;

/** Drains to the end in small slices, whose state passes through JSON as it does in the queue. */
export async function drainAll(source: { pool: pg.Pool }, options: DrainOptions = {}, parent = PROJECT) {
  const { state: first, signal, observer, keepParent, ifExists, ...config } = options;
  const engine = engineOn(source, { budget: { rows: 3 * (config.batchSize ?? BATCH_SIZE) }, ...config });
  const slices: Progress[] = [];
  for (let state: SavedState | undefined = first; slices.length < MOST_SLICES; ) {
    const slice = await drainSlice(engine, parent, { state, signal, observer, keepParent, ifExists });
    slices.push(slice);
    if (slice.status === "completed")
      return { ...addCounts(...slices), partialRows: slices.flatMap((each) => each.partialRows) };
    state = JSON.parse(JSON.stringify(slice.state));
  }
  throw new Error(`The drain has not ended after ${MOST_SLICES} slices.`);
}

/** Runs `sql` on a twin and `work` on the database: the same rows must be left, with exact counts and small commits. */
export async function expectLikeSql<Result extends Counts>(
  db: TestDatabase,
  sql: string,
  work: () => Promise<Result>,
  bound = BATCH_SIZE,
): Promise<Result> {
  const twin = await db.twin();
  await twin.query(sql);
  const [before, expected] = await Promise.all([db.contents(), twin.contents()]);
  let result!: Result;
  const largest = await db.largestCommit(async () => {
    result = await work();
  });

  expect(await db.contents()).toEqual(expected);
  const lost = Object.entries(before).map(([table, { count }]) => [table, count - (expected[table]?.count ?? 0)]);
  expect(result.deletedByTable).toEqual(Object.fromEntries(lost.filter(([, rows]) => Number(rows) > 0)));
  expect(largest).toBeLessThanOrEqual(bound);
  return result;
}

export async function errorOf(work: Promise<unknown>): Promise<DrainError> {
  const outcome = await work.catch((error: unknown) => error);
  expect(outcome).toBeInstanceOf(DrainError);
  return outcome as DrainError;
}

/** `work` must throw an error of this kind, and leave every row as it was. */
export async function expectRefusal(db: TestDatabase, work: () => Promise<unknown>, kind = "refused") {
  const before = await db.contents();
  const error = await errorOf(work());
  expect(error.kind, error.message).toBe(kind);
  expect(await db.contents()).toEqual(before);
  return error;
}

export interface Case {
  readonly schema: string;
  readonly parent?: Parent;
  readonly options?: DrainOptions;
  /** What the drain must amount to. */
  readonly sql?: string;
  readonly updated?: Record<string, number>;
  /** Only for rows that have to wait for the parent. */
  readonly bound?: number;
  /** The oldest PostgreSQL that has the feature. */
  readonly since?: number;
  readonly needsIcu?: boolean;
}

async function expectCase({ schema, parent, options, sql = DELETE_PROJECT, updated, bound }: Case) {
  const db = await createDatabase(schema);
  const result = await expectLikeSql(db, sql, () => drainAll(db, options, parent), bound ?? options?.batchSize);
  expect(result.partialRows).toEqual([]);
  if (updated) expect(result.updatedByTable).toEqual(updated);
}

const server = await (async () => {
  const client = new pg.Client(serverUrl);
  await client.connect();
  const { rows } = await client
    .query(`SELECT current_setting('server_version_num')::int / 10000 AS major,
                   EXISTS (SELECT FROM pg_collation WHERE collname = 'und-x-icu') AS "hasIcu"`)
    .finally(() => client.end());
  return rows[0];
})();

/** One test for each case that this server can run. */
export function testCases(cases: Record<string, Case>) {
  for (const [name, each] of Object.entries(cases))
    test.skipIf(server.major < (each.since ?? 0) || (each.needsIcu && !server.hasIcu))(name, () => expectCase(each));
}

/** An observer that interferes once, inside the first batch that `when` accepts: its rows are changed and still locked. */
export function duringBatch(
  interfere: (tx: pg.ClientBase) => unknown,
  when: (batch: Batch) => boolean = () => true,
): Observer {
  let isDone = false;
  return {
    async beforeCommit(tx, batch) {
      if (isDone || !when(batch)) return;
      isDone = true;
      await interfere(tx);
    },
  };
}

/** Drains project 1 up to the first batch that `when` accepts, runs `sql`, and goes on with the catalog as it was read. */
export async function drainAround(
  db: TestDatabase,
  sql: string,
  config: Config = {},
  when: (batch: Batch) => boolean = () => true,
) {
  // The rest must fit in one slice, however slow the machine is.
  const engine = engineOn(db, { budget: { time: "10 minutes" }, ...config });
  const stop = new AbortController();
  const observer = duringBatch(() => stop.abort(), when);
  const first = await drainSlice(engine, PROJECT, { signal: stop.signal, observer });
  if (first.status !== "over_budget") throw new Error("The drain ended before the test could interfere.");
  await db.query(sql);
  const rest = await drainSlice(engine, PROJECT, { state: first.state });
  expect(rest.status).toBe("completed");
  return { ...rest, ...addCounts(first, rest) };
}
