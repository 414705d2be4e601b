import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import type { Dataset } from "./datasets.ts";
import type { Contender, Scenario } from "./scenarios.ts";
import type { Timing } from "./subject.ts";

export interface Measurement extends Timing {
  readonly walMegabytes: number;
  /** The slowest UPDATE of a concurrent writer, if there was one. */
  readonly writerMs?: number;
}

const WRITER_PAUSE_MS = 10;
const PREWARM = `
  CREATE EXTENSION pg_prewarm;
  SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')`;

/** One server, on which every run gets a fresh copy of its data. */
export class Bench {
  readonly #url: string;
  readonly #templates = new Map<Dataset, string>();

  constructor(url: string) {
    this.#url = url;
  }

  async measure(scenario: Scenario, { method, dataset }: Contender, hasWriter: boolean): Promise<Measurement> {
    const template = this.#templates.get(dataset) ?? (await this.#seed(dataset));
    await this.#run(
      "postgres",
      "DROP DATABASE IF EXISTS run WITH (FORCE)",
      `CREATE DATABASE run TEMPLATE ${template} STRATEGY file_copy`,
    );
    const [client, reader] = await Promise.all([this.#connect("run"), this.#connect("run")]);
    const subject = fork(new URL("subject.ts", import.meta.url), [this.#urlOf("run"), method, ...dataset.path]);
    const exited = once(subject, "exit");
    const message = (): Promise<Timing[]> =>
      Promise.race([once(subject, "message"), exited.then(() => Promise.reject(new Error(`${method} failed.`)))]);
    try {
      await message();
      if (!scenario.isColdCache) await client.query(PREWARM);
      if (scenario.holdsOldSnapshot) await reader.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
      const [{ start }] = (await client.query("SELECT pg_current_wal_insert_lsn() AS start")).rows;
      const stop = new AbortController();
      const writing = hasWriter ? write(client, dataset, stop.signal) : undefined;
      subject.send("go");
      const [timing] = (await message().finally(() => stop.abort())) as [Timing];
      const writerMs = await writing;

      const [{ wal, done }] = (
        await client.query(`SELECT pg_current_wal_insert_lsn() - $1 AS wal, ${scenario.isDone} AS done`, [start])
      ).rows;
      if (timing.isFinished && !done) throw new Error(`${method} left the wrong rows.`);
      return { ...timing, walMegabytes: wal / 2 ** 20, writerMs };
    } finally {
      subject.kill();
      await Promise.all([exited, client.end(), reader.end()]);
    }
  }

  /** Frees the disk for the next data. */
  async keepOnly(datasets: readonly Dataset[]): Promise<void> {
    for (const [dataset, name] of this.#templates) {
      if (datasets.includes(dataset)) continue;
      await this.#run("postgres", `DROP DATABASE ${name}`);
      this.#templates.delete(dataset);
    }
  }

  async #seed(dataset: Dataset): Promise<string> {
    const name = `data_${Date.now()}`;
    await this.#run("postgres", `CREATE DATABASE ${name}`);
    await this.#run(
      name,
      "SET maintenance_work_mem = '1GB'",
      "SET work_mem = '256MB'",
      dataset.sql,
      "VACUUM (FREEZE, ANALYZE)",
    );
    this.#templates.set(dataset, name);
    return name;
  }

  #urlOf(database: string): string {
    return Object.assign(new URL(this.#url), { pathname: `/${database}` }).href;
  }

  async #connect(database: string): Promise<pg.Client> {
    const client = new pg.Client(this.#urlOf(database));
    await client.connect();
    return client;
  }

  async #run(database: string, ...statements: string[]): Promise<void> {
    const client = await this.#connect(database);
    for (const statement of statements) await client.query(statement);
    await client.end();
  }
}

/** Updates the parent and its rows in turn, and gives the time that the slowest UPDATE took. */
async function write(client: pg.Client, { path }: Dataset, stop: AbortSignal): Promise<number> {
  const tables = ["projects", ...path];
  const { rows } = await client.query(tables.map((table) => `SELECT max(id) FROM ${table}`).join(" UNION ALL "));
  let slowest = 0;
  for (let turn = 0; !stop.aborted; turn++) {
    const level = turn % tables.length;
    const id = level === 0 ? 1 : Math.ceil(Math.random() * rows[level].max);
    const startedAt = performance.now();
    await client.query(`UPDATE ${tables[level]} SET touched = touched + 1 WHERE id = $1`, [id]);
    slowest = Math.max(slowest, performance.now() - startedAt);
    await sleep(WRITER_PAUSE_MS);
  }
  return slowest;
}
