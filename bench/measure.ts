import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { startProxy } from "../scripts/proxy.ts";
import { READER_BLOCKS } from "./cold.ts";
import { type Contents, connect, contentsOf, type Databases } from "./databases.ts";
import type { Dataset } from "./datasets.ts";
import { METHODS, type MethodName } from "./methods.ts";
import type { Scenario } from "./scenarios.ts";
import type { Timing } from "./subject.ts";
import { type Subject, startSubject } from "./subject-process.ts";

export interface Measurement extends Timing {
  readonly walMegabytes: number;
  /** The slowest UPDATE of a concurrent writer, if there was one. */
  readonly writerMs?: number;
  /** If it went through the proxy. */
  readonly roundTrips?: number;
  /** From the simulated disk, the reader's included. */
  readonly diskReads?: number;
  /** How long each of the application's reads took, if it made any. */
  readonly readerMs?: { readonly alone: number[]; readonly beside: number[] };
  readonly endState: Contents;
  /** From a method that only counts: the rows that it says would go, by table. */
  readonly counted?: Record<string, number>;
}

export interface Profiler {
  /** Where V8 writes its profile. */
  readonly file: string;
  /** Wraps the timed work. */
  around<Result>(work: () => Promise<Result>): Promise<Result>;
}

interface RunOptions {
  readonly hasWriter?: boolean;
  readonly profiler?: Profiler;
}

const WRITER_PAUSE_MS = 10;
const READER_PAUSE_MS = 5;
const READS_ALONE = 200;
const prewarm = (schema: string): string =>
  `SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = '${schema}'::regnamespace AND relkind IN ('r', 'i')`;

/** One run of one method, on a fresh copy of its data. */
export function measure(
  databases: Databases,
  scenario: Scenario,
  method: MethodName,
  { hasWriter, profiler }: RunOptions = {},
): Promise<Measurement> {
  const { dataset } = scenario.keyless?.methods.includes(method) ? scenario.keyless : scenario;
  const { countsIn } = METHODS[method];
  return databases.withCopy(dataset, async (url) => {
    const client = await connect(url);
    const reader = scenario.holdsOldSnapshot ? await connect(url) : undefined;
    const proxy = scenario.delayMs === undefined ? undefined : await startProxy(url, { delayMs: scenario.delayMs });
    let subject: Subject | undefined;
    try {
      // A server that is in use has its catalog in the cache, and a new copy of a database has nothing there.
      if (!scenario.isColdCache) await client.query(prewarm(scenario.slowDisk ? "pg_catalog" : "public"));
      subject = await startSubject(proxy?.url ?? url, method, dataset, profiler?.file);
      await reader?.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
      const [{ start }] = (await client.query("SELECT pg_current_wal_insert_lsn() AS start")).rows;
      const earlierTrips = proxy?.roundTrips() ?? 0;
      const { run } = subject;
      const work = async (): Promise<
        Pick<Measurement, "writerMs" | "readerMs"> & Awaited<ReturnType<Subject["run"]>>
      > => {
        const alone = scenario.hasReader && (await read(client, 0, (block) => block < READS_ALONE));
        const stop = new AbortController();
        const [writerMs, beside, ran] = await Promise.all([
          hasWriter ? write(client, dataset, stop.signal) : undefined,
          alone ? read(client, READS_ALONE, (block) => !stop.signal.aborted && block < READER_BLOCKS) : [],
          (profiler ? profiler.around(run) : run()).finally(() => stop.abort()),
        ]);
        return { ...ran, writerMs, readerMs: alone ? { alone, beside } : undefined };
      };
      const [{ timing, output, ...others }, diskReads] =
        scenario.slowDisk && databases.disk ? await databases.disk.during(scenario.slowDisk, work) : [await work()];
      const [{ wal }] = (await client.query("SELECT pg_current_wal_insert_lsn() - $1 AS wal", [start])).rows;
      return {
        ...timing,
        walMegabytes: wal / 2 ** 20,
        ...others,
        diskReads,
        roundTrips: proxy && proxy.roundTrips() - earlierTrips,
        endState: await contentsOf(client),
        counted: countsIn && JSON.parse(output)[countsIn],
      };
    } finally {
      await subject?.close();
      await Promise.all([proxy?.close(), client.end(), reader?.end()]);
    }
  });
}

/** Updates the parent and its rows in turn, changing no value, and gives the time that the slowest UPDATE took. */
async function write(client: pg.Client, { path }: Dataset, stop: AbortSignal): Promise<number> {
  const tables = ["projects", ...path];
  const { rows } = await client.query(tables.map((table) => `SELECT max(id) FROM ${table}`).join(" UNION ALL "));
  let slowest = 0;
  for (let turn = 0; turn === 0 || !stop.aborted; turn++) {
    const level = turn % tables.length;
    const id = level === 0 ? 1 : Math.ceil(Math.random() * rows[level].max);
    const startedAt = performance.now();
    await client.query(`UPDATE ${tables[level]} SET touched = touched WHERE id = $1`, [id]);
    slowest = Math.max(slowest, performance.now() - startedAt);
    await sleep(WRITER_PAUSE_MS);
  }
  return slowest;
}

/** Reads one block after another that is not in the cache, and gives the time that each took. */
async function read(client: pg.Client, first: number, goesOn: (block: number) => boolean): Promise<number[]> {
  const times: number[] = [];
  for (let block = first; goesOn(block); block++) {
    const startedAt = performance.now();
    await client.query("SELECT FROM application.pages WHERE ctid = $1", [`(${block},1)`]);
    times.push(performance.now() - startedAt);
    await sleep(READER_PAUSE_MS);
  }
  return times;
}
