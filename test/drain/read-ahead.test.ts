import type pg from "pg";
import { expect, test } from "vitest";
import { PGBOUNCER, withPgBouncer } from "../../scripts/faults/pgbouncer.ts";
import { Database } from "../../src/db/database.ts";
import { raw } from "../../src/db/sql.ts";
import { bulkSlice } from "../../src/drain/bulk/bulk.ts";
import { chooseRows } from "../../src/drain/bulk/choose.ts";
import { drainSlice } from "../../src/drain/drain.ts";
import { keysInMemory } from "../../src/drain/lists/keys.ts";
import { exportRows } from "../../src/library/export.ts";
import { plan } from "../../src/library/plan.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { allowReadAheadBeside, ReadAhead, withReadAhead } from "../../src/rows/read-ahead.ts";
import { parentRoot } from "../../src/rows/root.ts";
import { newFolder } from "../export/support.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase, type TestDatabase, until } from "../support/database.ts";
import { below, drainAll, engineOn, PROJECT, PROJECTS } from "../support/twin.ts";

// Each note has a block of its own, and its link takes as long as a slow disk would.
const SCHEMA = `${PROJECTS} ${below("projects", "issues", 40)} ${below("issues", "notes", 8, null)}
  ALTER TABLE notes ADD body text DEFAULT repeat('x', 900), SET (fillfactor = 10); UPDATE notes SET body = body`;
const SLOW = {
  batchSize: 200,
  links: [{ from: "notes.issue_id", to: "issues.id", where: "pg_sleep(0.0001 + 0 * id) IS NOT NULL" }],
};

/** A copy is made file by file, so none of it is in the server's cache. */
const coldDatabase = async (more = "") => (await createDatabase(`${SCHEMA}; ${more}`)).twin();

/** A pool that notes the readers' statements, the last issues that one found, and how many readers and connections were busy at once. */
function watchReaders(db: TestDatabase, settings: pg.PoolConfig = {}, failure?: Error) {
  const pool = db.openPool(settings);
  const seen = { pool, reads: [] as string[], running: 0, mostRunning: 0, mostTaken: 0, issues: [] as string[] };
  pool.on("connect", (client) => {
    const send = client.query.bind(client);
    client.query = (pipeline, ...rest) => {
      const text = pipeline.texts?.join("; ");
      if (!text?.includes("blocks_fetched")) return send(pipeline, ...rest);
      seen.reads.push(text);
      if (failure) throw failure;
      seen.mostRunning = Math.max(seen.mostRunning, ++seen.running);
      seen.mostTaken = Math.max(seen.mostTaken, pool.totalCount - pool.idleCount);
      void Promise.allSettled([pipeline.answered]).then(() => {
        seen.running--;
        const listed = pipeline.results[pipeline.texts.findIndex((each) => each.includes("ONLY public.issues"))];
        if (listed?.rows[0][4]) seen.issues = JSON.parse(listed.rows[0][4]);
      });
      return send(pipeline, ...rest);
    };
  });
  return seen;
}

async function reachOfProject(seen: { pool: pg.Pool }) {
  const engine = engineOn(seen, SLOW);
  const schema = await engine.schema({ table: ["projects"] });
  const reach = { graph: schema.graph, steps: [{ rows: parentRoot(schema, { id: "1" }) }], limit: 25_000 };
  return { engine, reach };
}

async function drainCold(db: TestDatabase, source: { pool: pg.Pool }, config = {}) {
  const { deletedByTable } = await drainAll(source, { ...SLOW, ...config });
  expect(deletedByTable).toEqual({ "public.projects": 1, "public.issues": 40, "public.notes": 320 });
  expect(await db.count("notes", "issue_id > 40")).toBe(320);
}

test("cold rows are read side by side, by readers that lock and change nothing", async () => {
  const db = await coldDatabase();
  const seen = watchReaders(db);
  await drainCold(db, seen, { readAhead: 2 });
  expect(seen.mostRunning).toBeGreaterThan(1);
  // The drain's own connection reads too, while it waits.
  expect(seen.mostRunning).toBeLessThanOrEqual(3);
  for (const text of seen.reads) {
    expect(text).toContain("READ ONLY");
    expect(text).not.toMatch(/FOR (KEY |NO KEY )?(UPDATE|SHARE)|DELETE FROM/);
  }
});

test.for([
  ["a drain", (engine, options) => drainSlice(engine, PROJECT, options)],
  ["a policy", (engine, options) => runPolicy(engine, "old", options)],
  [
    "a bulk job",
    async (engine, options) => {
      const { root } = (await engine.schema({ table: ["issues"] })).graph;
      const { lists } = await chooseRows(engine.db, root, { where: "project_id = 1" });
      return bulkSlice(engine, { table: "issues", keys: keysInMemory(lists) }, options);
    },
  ],
] as const)("while %s deletes one chunk, the next is read", async ([, work]) => {
  stopClock();
  const db = await coldDatabase(`
    INSERT INTO issues SELECT generate_series(101, 3500), 1;
    ALTER TABLE issues ADD closed timestamptz; CREATE INDEX ON issues (closed);
    UPDATE issues SET closed = timestamptz '2000-01-01' + id * interval '1 second' WHERE project_id = 1`);
  const seen = watchReaders(db);
  const old = { table: "issues", column: "closed", olderThan: "1 day", vacuum: false };
  const engine = engineOn(seen, { ...SLOW, batchSize: 1_500, retention: { old } });
  let overlaps = 0;
  const beforeCommit = async (tx: pg.ClientBase) => {
    const [{ id }] = (await tx.query("SELECT min(id) AS id FROM issues WHERE project_id = 1")).rows;
    if (id) await until(() => seen.issues.includes(String(id))).then(() => overlaps++);
  };
  await work(engine, { observer: { beforeCommit } });
  expect(overlaps).toBeGreaterThan(2);
  expect([await db.count("issues"), await db.count("notes")]).toEqual([40, 320]);
  expect(seen.pool.idleCount).toBe(seen.pool.totalCount);
});

test("rows that were read beside the last piece of work are not read again, and no read starts between two", async () => {
  stopClock();
  const db = await coldDatabase();
  const seen = watchReaders(db);
  const engine = engineOn(seen, { ...SLOW, readAhead: 1 });
  const { graph } = await engine.schema({ table: ["issues"] });
  const issues = (where) => ({
    graph,
    steps: [{ rows: { source: graph.root, physical: graph.root.table, where: raw(where) } }],
    limit: 1_000,
  });
  const readsOfNotes = () => seen.reads.splice(0).filter((text) => text.includes("public.notes")).length;
  const ahead = new ReadAhead(engine.db);

  const untilBegun = () =>
    until(() => seen.issues.includes("80") && seen.reads.at(-1)?.includes("public.notes"), { interval: 1 });
  await ahead.around(issues("id <= 8"), untilBegun, async () => issues("id > 8"));
  readsOfNotes();
  await ahead.end();
  expect([seen.running, readsOfNotes()]).toEqual([0, 0]);

  await ahead.around(
    issues("id = 9"),
    async () => {},
    async () => issues("false"),
  );
  expect(readsOfNotes()).toBe(0);
  await ahead.end();
});

/** Drains a project with only direct children. `reads` are the first that are no samples. */
async function drainColdTables(names: string[]) {
  stopClock();
  const tables = names.map(
    (name) => `${below("projects", name, 40, null)}
      ALTER TABLE ${name} ADD body text, SET (fillfactor = 10); UPDATE ${name} SET body = repeat('x', 900);`,
  );
  const db = await (await createDatabase(PROJECTS + tables.join(""))).twin();
  const links = names.map((name) => ({ ...SLOW.links[0], from: `${name}.project_id`, to: "projects.id" }));
  const seen = watchReaders(db);
  const { deletedByTable } = await drainAll(seen, { links });
  expect(Object.values(deletedByTable).toSorted()).toEqual([1, ...names.map(() => 40)]);
  const inFull = seen.reads.filter((text) => text.includes("enable_indexscan = off") && text.includes("project_id"));
  return { ...seen, reads: inFull.slice(0, names.length) };
}

test("the tables below one row are shared out among the readers", async () => {
  const names = ["events", "labels", "members", "todos"];
  const { reads, mostRunning } = await drainColdTables(names);
  const tablesOfEach = reads.map((text) => names.filter((name) => text.includes(`public.${name}`)));
  expect(tablesOfEach.toSorted()).toEqual(names.map((name) => [name]));
  expect(mostRunning).toBeGreaterThan(1);
});

test("a single table gets a parallel scan, with no more processes than readAhead", async () => {
  const { reads } = await drainColdTables(["events"]);
  expect(reads).toEqual([expect.stringContaining("max_parallel_workers_per_gather = 3")]);
});

test("a table with more partitions than one read may lock is read some at a time", async () => {
  stopClock();
  const partitions = Array.from(
    { length: 70 },
    (_, i) => `CREATE TABLE logs_${i} PARTITION OF logs FOR VALUES IN (${i});`,
  );
  const db = await coldDatabase(`
    CREATE TABLE logs (day int, issue_id int REFERENCES issues ON DELETE CASCADE) PARTITION BY LIST (day);
    ${partitions.join("")} CREATE INDEX ON logs (issue_id)`);
  const seen = watchReaders(db);
  await drainCold(db, seen);
  const partitionsOfEach = seen.reads.map((text) => text.match(/public\.logs_\d+/g) ?? []);
  expect(new Set(partitionsOfEach.flat()).size).toBe(70);
  expect(Math.max(...partitionsOfEach.map((names) => new Set(names).size))).toBeLessThanOrEqual(64);
});

test("rows that cascade into each other are read once", async () => {
  stopClock();
  const db = await coldDatabase(`
    ALTER TABLE notes ADD next_id bigint REFERENCES notes ON DELETE CASCADE; CREATE INDEX ON notes (next_id);
    UPDATE notes SET next_id = id`);
  const seen = watchReaders(db);
  const { engine, reach } = await reachOfProject(seen);
  await withReadAhead(engine.db, reach, async () => {});
  expect(seen.reads.filter((text) => text.includes("next_id"))).not.toEqual([]);
  expect(seen.reads.length).toBeLessThan(400);
});

test("a plan reads ahead too", async () => {
  const db = await coldDatabase();
  const seen = watchReaders(db);
  const { rowsByTable } = await plan(seen.pool, PROJECT, SLOW);
  expect(rowsByTable).toMatchObject({ "public.notes": 320 });
  expect(seen.reads).not.toEqual([]);
  expect(seen.pool.idleCount).toBe(seen.pool.totalCount);
});

test("work that holds a transaction gets readers once a second connection has answered", async () => {
  const db = await coldDatabase();
  const seen = watchReaders(db);
  const { engine, reach } = await reachOfProject(seen);
  await engine.db.read(async (tx) => {
    const held = new Database(tx.client);
    await allowReadAheadBeside(held, 4, engine.db);
    await until(() => withReadAhead(held, reach, async () => seen.reads.length > 0));
  });
  expect(seen.reads[0]).toContain("public.projects");
});

test.skipIf(!PGBOUNCER)("an export that holds a pooler's last connection sends no reader to queue for it", async () => {
  const db = await coldDatabase();
  const pooled = async (connectionString) => {
    const seen = watchReaders(db, { connectionString });
    const { rowsByTable } = await exportRows(seen.pool, PROJECT, { ...SLOW, to: newFolder() });
    expect([rowsByTable["public.notes"], seen.reads]).toEqual([320, []]);
    await until(async () => seen.pool.idleCount === seen.pool.totalCount);
  };
  await withPgBouncer(db.url, pooled, 1);
});

test.for([
  ["readAhead: 0", {}, { readAhead: 0 }],
  ["a pool of one", { max: 1 }, {}],
  ["a pool of two", { max: 2 }, {}],
] as const)("with %s nothing is read ahead", async ([, settings, config]) => {
  const db = await coldDatabase();
  const seen = watchReaders(db, settings);
  await drainCold(db, seen, config);
  expect(seen.reads).toEqual([]);
});

test("readers leave a connection of the pool free", async () => {
  const db = await coldDatabase();
  const seen = watchReaders(db, { max: 5 });
  await drainCold(db, seen);
  expect(seen.reads).not.toEqual([]);
  expect(seen.mostTaken).toBeLessThan(5);
});

test("a reader that fails costs nothing but speed, and is not tried again at once", async () => {
  stopClock();
  const db = await coldDatabase();
  const seen = watchReaders(db, {}, new Error("too many connections"));
  await drainCold(db, seen);
  expect(seen.reads).toHaveLength(1);
});

test("on cached rows one reader has a look, and then they rest", async () => {
  stopClock();
  const db = await createDatabase(SCHEMA);
  const seen = watchReaders(db);
  await drainAll(seen, SLOW);
  expect(seen.mostRunning).toBe(1);
  expect(seen.reads.length).toBeLessThanOrEqual(8);
});

test("nothing is read while a throttle holds the drain", async () => {
  const db = await coldDatabase("CREATE TABLE brake ()");
  const seen = watchReaders(db);
  const config = { ...SLOW, throttle: { queries: { brake: "SELECT EXISTS (TABLE brake)" } } };
  const first = await drainSlice(engineOn(seen, { ...config, budget: { rows: 50 } }), PROJECT);
  await db.query("INSERT INTO brake DEFAULT VALUES");
  await until(async () => seen.pool.idleCount === seen.pool.totalCount);
  expect(seen.reads.splice(0)).not.toEqual([]);
  const held = await drainSlice(engineOn(seen, { ...config, budget: { time: "300 ms" } }), PROJECT, {
    state: first.state,
  });
  expect(held).toMatchObject({ status: "over_budget", waiting: { reason: "query" } });
  expect(seen.reads).toEqual([]);
});
