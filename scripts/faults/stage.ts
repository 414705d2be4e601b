import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type { Pool } from "pg";
import type { ConfigInput } from "../../src/config/schema.ts";
import { createPool } from "../../src/db/pool.ts";
import { expectNoOrphans } from "../../test/support/orphans.ts";
import { until } from "./wait.ts";
import { type LogLine, spawnCommand, WorkerProcess } from "./worker-process.ts";
import { SETTINGS, Workload } from "./workload.ts";

/** Where a scenario plays, and on how much data. */
export interface Venue {
  readonly serverUrl: string;
  /** The issues of one project, of about four rows each. The throttle scales with it, so drains last as long. */
  readonly issues: number;
  readonly fastCascade: boolean;
}

export interface StageOptions {
  readonly settings?: ConfigInput;
  /** Adds an afterDelete hook, and checks in the end that it was given every row. */
  readonly hasHook?: boolean;
}

/** Small batches and slices, so that a fault meets many commits and hand-overs. */
const PACE = { batchSize: 100, budget: { rows: 400 }, http: { port: 0 } };
const CONFIG_FILE = "pg-drain.config.mjs";
const LOOK_MS = 200;
const ROWS_A_SECOND_PER_ISSUE = 13;

// Each call starts a new line, since a kill can cut the one before it short.
const HOOK = `{ comments: { columns: ["id"], afterDelete: (rows) => appendFileSync("delivered", "\\n" + rows.map((row) => row.id) + ";") } }`;

/** One scenario's database, configuration and worker processes. */
export class Stage {
  readonly name: string = `faults_${randomBytes(6).toString("hex")}`;
  readonly url: string;
  readonly pool: Pool;
  readonly workload: Workload;
  readonly #issues: number;
  readonly #options: StageOptions;
  readonly #workers: WorkerProcess[] = [];
  #directory = "";

  private constructor({ serverUrl, issues, fastCascade }: Venue, options: StageOptions) {
    this.url = Object.assign(new URL(serverUrl), { pathname: `/${this.name}` }).href;
    this.pool = createPool(2, `${this.url}?application_name=faults`);
    this.workload = new Workload(this.pool);
    this.#issues = issues;
    this.#options = { ...options, settings: { fastCascade, ...options.settings } };
  }

  /** Runs `play`, lets the queue finish, and checks the end state. Gives what `play` says, and a summary. */
  static async run(venue: Venue, options: StageOptions, play: (stage: Stage) => Promise<string>): Promise<string> {
    const stage = new Stage(venue, options);
    const server = createPool(1, venue.serverUrl);
    await server.query(`CREATE DATABASE ${stage.name} TEMPLATE template0`);
    try {
      await stage.#setUp();
      const faults = await play(stage);
      await stage.finished();
      return `${faults}; ${await stage.#verify()}`;
    } finally {
      await Promise.all(stage.#workers.map((worker) => worker.end("SIGKILL")));
      await stage.pool.end();
      await rm(stage.#directory, { recursive: true, force: true });
      await server.query(`DROP DATABASE ${stage.name} WITH (FORCE)`);
      // A grant on a parameter outlives the database, and would keep the role from being dropped.
      const role = await server.query("SELECT FROM pg_roles WHERE rolname = $1", [stage.name]);
      if (role.rowCount) await server.query(`DROP OWNED BY ${stage.name}; DROP ROLE ${stage.name}`);
      await server.end();
    }
  }

  get log(): LogLine[] {
    return this.#workers.flatMap((worker) => worker.log);
  }

  startWorker(url: string = this.url, configFile: string = CONFIG_FILE): WorkerProcess {
    const worker = new WorkerProcess(this.#directory, url, configFile);
    this.#workers.push(worker);
    return worker;
  }

  /** Writes the scenario's configuration with `changes`, and gives the file's name. */
  async writeConfig(file: string, changes: ConfigInput = {}): Promise<string> {
    const { settings, hasHook } = this.#options;
    const throttle = { rowsPerSecond: ROWS_A_SECOND_PER_ISSUE * this.#issues };
    await writeFile(
      join(this.#directory, file),
      `import { appendFileSync } from "node:fs";
       export default { ...${JSON.stringify({ ...SETTINGS, ...PACE, throttle, ...settings, ...changes })}, hooks: ${hasHook ? HOOK : "{}"} };`,
    );
    return file;
  }

  /** Runs a command that must succeed, and gives its output. */
  async command(args: string[], url: string = this.url): Promise<string> {
    const child = spawnCommand(args, this.#directory, url);
    const exited = new Promise((resolve) => child.on("close", resolve));
    const [stdout, stderr, code] = await Promise.all([text(child.stdout), text(child.stderr), exited]);
    assert.equal(code, 0, `pg-drain ${args.join(" ")} failed: ${stderr}`);
    return stdout;
  }

  /** Tops the work up, so that the next fault finds some under way. */
  async keepBusy(drains: number): Promise<void> {
    const missing = drains - (await this.workload.unfinished("drains"));
    if (missing > 0) await this.workload.drainProjects(missing, this.#issues);
    await this.workload.expireEvents(3 * this.#issues);
  }

  /** Resolves once drains have committed more batches. */
  async moved(): Promise<void> {
    let before: number | undefined;
    await until("a drain to commit a batch", async () => {
      const now = await this.workload.batches();
      before ??= now;
      if ((await this.workload.unfinished("drains")) === 0) await this.keepBusy(2);
      return now > before;
    });
  }

  async finished(): Promise<void> {
    const { workload } = this;
    const left = async (): Promise<number> =>
      (await workload.unfinished("drains")) + (await workload.unfinished("runs"));
    // The time limit is for standing still, however long the whole takes.
    for (let before = await workload.remainder(); (await left()) > 0; before = await workload.remainder()) {
      await sleep(LOOK_MS);
      await until("the work to move", async () => (await workload.remainder()) !== before, 300_000);
    }
  }

  async #setUp(): Promise<void> {
    this.#directory = await mkdtemp(join(tmpdir(), "pg-drain-faults-"));
    await this.writeConfig(CONFIG_FILE);
    await this.workload.install();
  }

  async #verify(): Promise<string> {
    const crashed = this.#workers.find((worker) => worker.hasExited && !worker.wasEnded);
    assert.ok(!crashed, `A worker exited by itself: ${JSON.stringify(crashed?.log.slice(-10))}`);
    if (this.#options.hasHook) {
      const calls = (await readFile(join(this.#directory, "delivered"), "utf8")).split("\n");
      const whole = calls.filter((call) => call.endsWith(";"));
      await this.workload.verifyDelivered(whole.flatMap((call) => call.slice(0, -1).split(",")));
    }
    await expectNoOrphans(this);
    return this.workload.verify();
  }
}
