import type pg from "pg";
import { expect, test } from "vitest";
import { addCounts } from "../../src/drain/counts.ts";
import {
  type Config,
  type DrainOptions,
  type DrainResult,
  drain,
  type Finding,
  type HookRow,
  type Observer,
  plan,
} from "../../src/index.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { TIME_LIMITS } from "../../src/rows/pace.ts";
import { engineFor, jobs } from "../retention/support.ts";
import { stopClock } from "../support/clock.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase, until } from "../support/database.ts";
import { openRelay } from "../support/relay.ts";
import { below, PROJECT, PROJECTS, trigger } from "../support/twin.ts";

// Work that makes no headway is stopped after a number of round trips or batches, and then is not `completed`.

/** With 1 ms a slice has one step, and so one batch at most. */
const BUDGETS = ["10 minutes", "1 ms"];

async function drainInSlices(pool: pg.Pool, options: DrainOptions, time: string) {
  let result: DrainResult | undefined;
  let counts = addCounts();
  do {
    const state = result?.status === "over_budget" ? JSON.parse(JSON.stringify(result.state)) : undefined;
    result = await drain(pool, PROJECT, { ...options, budget: { time }, state });
    counts = addCounts(counts, result);
  } while (result.status === "over_budget" && !options.signal?.aborted);
  return { ...result, ...counts };
}

const LOCK_NOT_AVAILABLE = "55P03";

test.for<[string, action: string | null, Config]>([
  ["a hook", "CASCADE", { hooks: { notes: { beforeDelete() {} } } }],
  ["a link", null, { links: [{ from: "notes.issue_id", to: "issues.id" }] }],
  ["a followed key", "RESTRICT", { follow: ["notes.issue_id"] }],
])("a drain with %s finishes although children are updated before each round trip", async ([, action, config]) => {
  stopClock();
  const db = await createDatabase(PROJECTS + below("projects", "issues", 30) + below("issues", "notes", 10, action));
  const relay = await openRelay(db);
  const stop = new AbortController();
  const touch = (table: string) => `
    UPDATE ${table} SET id = id WHERE id = (
      SELECT id FROM ${table} ORDER BY id > ${table === "notes" ? 300 : 30}, md5(id || ' ${relay.roundTrips}')
      LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED);`;
  relay.before = () => (relay.roundTrips > 400 ? stop.abort() : db.query(touch("issues") + touch("notes")));
  expect(await drain(relay.pool, PROJECT, { ...config, signal: stop.signal })).toMatchObject({
    status: "completed",
    deletedByTable: { "public.projects": 1, "public.issues": 30, "public.notes": 300 },
  });
});

test.for([
  ["a drain", ["run", "projects", "1"]],
  ["a bulk job", ["run", "projects", "--where", "id = 1"]],
  ["a policy", ["retention", "run", "first"]],
] as const)("%s finishes although its heavy rows are updated before each round trip", async ([, args]) => {
  const db = await createDatabase(PROJECTS + below("projects", "issues", 2) + below("issues", "notes", 50));
  const relay = await openRelay(db);
  const touch = (table: string) =>
    `UPDATE ${table} SET id = id WHERE id = (SELECT id FROM ${table} WHERE id = 1 FOR NO KEY UPDATE SKIP LOCKED);`;
  relay.before = () => db.query(touch("projects") + touch("issues"));
  const first = { table: "projects", olderThan: "any", where: "id = 1", vacuum: false };
  const config = { batchSize: 20, retention: { first } };
  expect(await runCommand([...args, "--yes", "--json"], { url: relay.url, config })).toMatchObject({
    code: 0,
    json: { deletedByTable: { "public.projects": 1, "public.issues": 2, "public.notes": 100 } },
  });
});

const LOCKED = [
  ["a light parent", "projects", 10_000],
  ["a heavy parent", "projects", 100],
  ["a heavy row below it", "issues", 8],
  ["a row below a light one", "notes", 100],
  ["a row that is set to NULL", "visits", 10_000],
] as const;

test.for(BUDGETS.flatMap((time) => LOCKED.map(([name, ...rest]) => [name, time, ...rest] as const)))(
  "a drain finishes although six sessions take turns to lock %s, in slices of %s",
  async ([, time, table, batchSize]) => {
    const db = await createDatabase(
      PROJECTS +
        below("projects", "issues", 20) +
        below("issues", "notes", 10) +
        below("issues", "visits", 1, "SET NULL"),
    );
    let isDraining = true;
    const sessions = Array.from({ length: 6 }, async () => {
      while (isDraining) await db.query(`SELECT FROM ${table} WHERE id = 1 FOR UPDATE; SELECT pg_sleep(0.03)`);
    });
    await until(
      async () => (await db.count("pg_stat_activity", `datname = '${db.name}' AND wait_event_type = 'Lock'`)) >= 4,
    );
    const draining = drainInSlices(db.openPool(), { batchSize }, time).finally(() => {
      isDraining = false;
    });
    const [result] = await Promise.all([draining, ...sessions]);
    expect(result).toMatchObject({ status: "completed", deletedByTable: { "public.notes": 200 } });
  },
);

test("a drain with a long preflight finishes although new partitions keep coming", async () => {
  stopClock();
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 40_000)}
    ${below("issues", "invoices", 0, "RESTRICT")}
    INSERT INTO invoices SELECT id, id FROM issues WHERE project_id = 2;
    CREATE TABLE events (day int, project_id int REFERENCES projects ON DELETE CASCADE) PARTITION BY LIST (day);
    CREATE INDEX ON events (project_id);
    CREATE TABLE events_0 PARTITION OF events FOR VALUES IN (0);
    INSERT INTO events VALUES (0, 1), (0, 2)`);
  const relay = await openRelay(db);
  const stop = new AbortController();
  let days = 0;
  let tries = 0;
  let dueAt = 0;
  relay.before = async () => {
    if (relay.roundTrips > 1_500) stop.abort();
    if (relay.roundTrips < dueAt) return;
    // A reader's round trip can come at the same time as the drain's.
    const day = ++tries;
    try {
      await db.query(
        `SET LOCAL lock_timeout = 1; CREATE TABLE events_${day} PARTITION OF events FOR VALUES IN (${day})`,
      );
      days++;
      dueAt = relay.roundTrips + 60;
    } catch (error) {
      if (error.code !== LOCK_NOT_AVAILABLE) throw error;
    }
  };
  expect(await drain(relay.pool, PROJECT, { batchSize: 5_000, signal: stop.signal })).toMatchObject({
    status: "completed",
    deletedByTable: { "public.issues": 40_000, "public.events": 1 },
  });
  expect(days).toBeGreaterThan(1);
});

/** Stops the work once it has taken more than a few dozen batches. */
function aFewDozenBatches() {
  const stop = new AbortController();
  const notices: Finding[] = [];
  let batches = 0;
  const observer: Observer = {
    afterCommit: () => void (++batches > 40 && stop.abort()),
    onNotice: (finding) => void notices.push(finding),
  };
  return {
    options: { observer, signal: stop.signal },
    fixedCosts: () => notices.filter(({ code }) => code === "fixed_cost"),
  };
}

test.for(BUDGETS)(
  "a statement trigger with a fixed cost is named, and does not shrink batches in slices of %s",
  async (time) => {
    const db = await createDatabase(
      PROJECTS +
        below("projects", "notes", 20_000) +
        trigger("recount", "AFTER DELETE ON notes", "PERFORM pg_sleep(0.06); RETURN NULL", "STATEMENT"),
    );
    const { options, fixedCosts } = aFewDozenBatches();
    const result = await drainInSlices(
      db.pool,
      { batchSize: 2_000, allowTriggers: ["notes.recount"], ...options },
      time,
    );
    expect(result).toMatchObject({ status: "completed", deletedByTable: { "public.notes": 20_000 } });
    expect(fixedCosts()).toMatchObject([{ severity: "warning", problem: expect.stringContaining("recount") }]);
  },
);

test("nor does a policy's filter with a fixed cost", async () => {
  const db = await createDatabase(
    `${jobs(40_009)} UPDATE jobs SET ended = now() - interval '11 days' - id * interval '1 minute' WHERE id >= 10`,
  );
  const { options, fixedCosts } = aFewDozenBatches();
  const policy = { where: "(SELECT true FROM pg_sleep(0.06))" };
  const { result, error } = await runPolicy(engineFor(db, policy, { batchSize: 4_000, budget: {} }), "old", options);
  expect(error).toBeUndefined();
  expect(result.deletedByTable).toEqual({ "public.jobs": 40_000 });
  expect(fixedCosts()).not.toEqual([]);
});

test.for(BUDGETS)("nor does a fixed cost that is above a batch's usual time limit, in slices of %s", async (time) => {
  const db = await createDatabase(
    PROJECTS +
      below("projects", "notes", 100) +
      trigger("recount", "AFTER DELETE ON notes", "PERFORM pg_sleep(0.76); RETURN NULL", "STATEMENT"),
  );
  const { options } = aFewDozenBatches();
  const config = { batchSize: 60, allowTriggers: ["notes.recount"] };
  expect(await drainInSlices(db.pool, { ...config, ...options }, time)).toMatchObject({ status: "completed" });
});

test("the preflight fires a statement trigger that cannot see its rows only once", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "notes", 20_000)} CREATE SEQUENCE calls;
    ${trigger("recount", "AFTER DELETE ON notes", "PERFORM nextval('calls'); RETURN NULL", "STATEMENT")}`);
  expect(await plan(db.pool, PROJECT, { allowTriggers: ["notes.recount"] })).toMatchObject({ status: "ready" });
  expect(await db.count("calls", "is_called AND last_value = 1")).toBe(1);
});

test.for([
  ["beforeDelete", "the parent", 1],
  ["beforeDelete", "light rows", 60],
  ["afterDelete", "light rows", 60],
] as const)("%s gets large values below %s a few megabytes at a time", async ([hook, , issues]) => {
  // The values compress a hundredfold, so their size on disk says nothing.
  const db = await createMigratedDatabase(`${PROJECTS} ${below("projects", "issues", issues)}
    ${below("issues", "notes", 600 / issues)}
    ALTER TABLE notes ADD body text;
    UPDATE notes SET body = repeat('x', 100000) WHERE id <= 600`);
  const ids = new Set<unknown>();
  let mostBytes = 0;
  const measure = (rows: HookRow[]) => {
    for (const { id } of rows) ids.add(id);
    mostBytes = Math.max(
      mostBytes,
      rows.reduce((bytes, { body }) => bytes + (body?.length ?? 0), 0),
    );
  };
  const result = await drain(db.pool, PROJECT, { hooks: { notes: { columns: ["id", "body"], [hook]: measure } } });
  expect(result).toMatchObject({ status: "completed", deletedByTable: { "public.notes": 600 } });
  expect(ids.size).toBe(600);
  expect(mostBytes).toBeGreaterThanOrEqual(100_000);
  expect(mostBytes).toBeLessThanOrEqual(32 * 2 ** 20);
});

test("a path that takes longer to lock than a batch may is given the time, and its rows still go in whole batches", async () => {
  const db = await createDatabase(`${PROJECTS}
    CREATE TABLE versions (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE,
      previous_id int REFERENCES versions ON DELETE CASCADE);
    CREATE INDEX ON versions (project_id); CREATE INDEX ON versions (previous_id);
    INSERT INTO versions SELECT n, CASE n WHEN 1 THEN 1 END, nullif(n - 1, 0) FROM generate_series(1, 1500) n`);
  let slowedDown = 0;
  const pool = db.openPool().on("connect", (client) => {
    const send = client.query.bind(client);
    client.query = (pipeline, ...rest) => {
      // Only a traced path has its rows locked by ctid.
      const locksPath = pipeline.texts?.some((text) => /tid\[\]\) FOR SHARE/.test(text));
      if (!locksPath) return send(pipeline, ...rest);
      slowedDown++;
      setTimeout(() => send(pipeline), TIME_LIMITS.counted);
      return pipeline;
    };
  });
  const sizes: number[] = [];
  const observer: Observer = { afterCommit: (batch) => void sizes.push(batch.deletedByTable["public.versions"] ?? 0) };
  expect(await drain(pool, PROJECT, { batchSize: 1_000, budget: { time: "10 minutes" }, observer })).toMatchObject({
    status: "completed",
    deletedByTable: { "public.versions": 1_500 },
  });
  expect(slowedDown).toBeGreaterThan(1);
  expect(sizes[0]).toBeGreaterThan(10);
});
