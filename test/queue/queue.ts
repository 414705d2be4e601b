import { pino } from "pino";
import { expect } from "vitest";
import { type ConfigInput, parseConfig } from "../../src/config/schema.ts";
import { type DrainView, showDrain } from "../../src/store/drain-views.ts";
import { enqueue, type RequestOptions } from "../../src/store/enqueue.ts";
import { RUN_COLUMNS } from "../../src/store/records.ts";
import { type RunView, runViews } from "../../src/store/run-views.ts";
import { requestRun } from "../../src/store/runs.ts";
import { runs } from "../../src/store/schema.ts";
import { storeOn } from "../../src/store/store.ts";
import { startWorker } from "../../src/worker/index.ts";
import { createMigratedDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";

/** Projects 1 to 3 each have 100 issues, 300 comments and 10 bookmarks. */
export const PROJECTS = `
  CREATE TABLE projects (id int PRIMARY KEY, doomed boolean DEFAULT true);
  CREATE TABLE issues (id int PRIMARY KEY, project_id int NOT NULL REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE comments (id int PRIMARY KEY, issue_id int NOT NULL REFERENCES issues ON DELETE CASCADE, body text);
  CREATE TABLE bookmarks (id int PRIMARY KEY, issue_id int REFERENCES issues ON DELETE SET NULL);
  CREATE INDEX ON issues (project_id); CREATE INDEX ON comments (issue_id); CREATE INDEX ON bookmarks (issue_id);
  INSERT INTO projects SELECT generate_series(1, 3);
  INSERT INTO issues SELECT n, n / 100 FROM generate_series(100, 399) n;
  INSERT INTO comments SELECT n, n / 3, 'private words' FROM generate_series(300, 1199) n;
  INSERT INTO bookmarks SELECT id, id FROM issues WHERE id % 10 = 0;`;

export const WHOLE_PROJECT = {
  status: "completed",
  partial: false,
  error: null,
  deletedByTable: { "public.projects": 1, "public.issues": 100, "public.comments": 300 },
  updatedByTable: { "public.bookmarks": 10 },
};

/** Events 1 to 400 have expired and 401 to 500 have not. Each has one payload. */
export const EVENTS = `
  CREATE TABLE events (id int PRIMARY KEY, at timestamptz NOT NULL);
  CREATE TABLE payloads (id int PRIMARY KEY, event_id int NOT NULL REFERENCES events ON DELETE CASCADE);
  CREATE INDEX ON events (at); CREATE INDEX ON payloads (event_id);
  INSERT INTO events SELECT n, CASE WHEN n <= 400 THEN timestamptz '2020-01-01Z' + n * interval '1 hour' ELSE '2999-01-01Z' END
  FROM generate_series(1, 500) n;
  INSERT INTO payloads SELECT id, id FROM events;`;

export const POLICY = { table: "events", column: "at", olderThan: "7 days" };
export const ALL_EXPIRED = { status: "completed", deletedByTable: { "public.events": 400, "public.payloads": 400 } };

export const SETTINGS = { parents: { projects: {} }, batchSize: 50, concurrency: 2 };
/** Commits a batch about twice a second, and so stays in the middle of its work for as long as a test needs. */
export const SLOW = { batchSize: 5, throttle: { rowsPerSecond: 10 } };

/** Like `until`, at the slower pace of workers. */
export const eventually = <T>(check: () => T | Promise<T>) => until(check, { interval: 100 });

export type Queue = Awaited<ReturnType<typeof createQueue>>;

/** A migrated database, and the means to start workers on it and to watch its records. */
export async function createQueue(sql = PROJECTS, create = createMigratedDatabase) {
  const db = await create(sql);
  const store = storeOn(db.pool);

  async function worker(config: ConfigInput = {}) {
    const log: Record<string, unknown>[] = [];
    const logger = pino({ level: "debug" }, { write: (line) => void log.push(JSON.parse(line)) });
    const started = await startWorker({ pool: db.pool, config: { ...SETTINGS, ...config }, logger });
    afterTest(started.stop);
    return { ...started, log };
  }

  const request = async (key: number, options: Partial<RequestOptions> = {}) =>
    BigInt((await enqueue(db.pool, { table: "projects", key, ...options })).id);
  const show = (id: bigint) => showDrain(store, id);
  const drainWhen = (id: bigint, check: (drain: DrainView) => unknown) =>
    eventually(() => show(id).then((drain) => (check(drain) ? drain : undefined)));

  const allRuns = async () => runViews(store, await store.select(RUN_COLUMNS).from(runs).orderBy(runs.id));
  const runWhen = (id: bigint, check: (run: RunView) => unknown) =>
    eventually(async () => (await allRuns()).find((run) => run.id === String(id) && check(run)));

  const liveJobs = (queue: string) => db.count("pgdrain_boss.job", `name = '${queue}' AND state <= 'active'`);

  return {
    ...{ db, store, worker, request, show, drainWhen, allRuns, runWhen, liveJobs },
    finished: (id: bigint) => drainWhen(id, (drain) => drain.finishedAt),
    underWay: (id: bigint) => drainWhen(id, (drain) => drain.deletedByTable["public.comments"]),
    requestRun: async (name: string, policy: object = POLICY) =>
      (await requestRun(store, parseConfig({ retention: { [name]: policy } }), name, "test")).id,
    runFinished: (id: bigint) => runWhen(id, (run) => run.finishedAt),
    runUnderWay: (id: bigint) => runWhen(id, (run) => run.deletedByTable["public.events"]),
    idle: (queue: string) => eventually(async () => (await liveJobs(queue)) === 0),
    /** Makes the jobs that are sitting out a backoff due now. */
    skipBackoff: () => db.query("UPDATE pgdrain_boss.job SET start_after = now() WHERE state < 'active'"),
  };
}

/** The drain has counted one whole project, and the other two are untouched. */
export async function expectDrained({ db, finished }: Queue, id: bigint) {
  const drain = await finished(id);
  expect(drain).toMatchObject(WHOLE_PROJECT);
  expect(await db.count("projects", `id = ${drain.key}`)).toBe(0);
  expect([await db.count("issues"), await db.count("comments"), await db.count("bookmarks")]).toEqual([200, 600, 30]);
  return drain;
}
