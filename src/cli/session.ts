import { createInterface } from "node:readline/promises";
import type { Pool } from "pg";
import { type Logger, pino } from "pino";
import type { Schema } from "../catalog/load.ts";
import { findConfigFile, loadConfig, readConfig } from "../config/load.ts";
import { type Config, type ConfigInput, parseConfig } from "../config/schema.ts";
import { createPool } from "../db/pool.ts";
import { Engine } from "../drain/engine.ts";
import { DrainError, usageError } from "../errors.ts";
import { readAccess } from "../foreground/open.ts";
import { LOG_LEVELS, logLevel } from "../observe/log.ts";
import type { Store } from "../store/store.ts";
import { withTimeout } from "../timers.ts";
import { databaseUrl } from "./database-url.ts";
import { reportError } from "./exit.ts";

export interface GlobalOptions {
  /** A path, or false for --no-config. */
  readonly config?: string | false;
  readonly json?: boolean;
}

/** The settings that a command's flags override. */
export interface EngineFlags {
  readonly fastCascade?: true;
}

const FOREGROUND_SPARE_CONNECTIONS = 2;
const CONFIG_MS = 5_000;

/** What one run of the command has to hand. Nothing is opened until it is asked for. */
export class Session {
  readonly #options: GlobalOptions;
  #pool: Pool | undefined;
  #password: Promise<Config["password"]> | undefined;
  #logger: Logger | undefined;

  constructor(options: GlobalOptions) {
    this.#options = options;
  }

  get wantsJson(): boolean {
    return this.#options.json === true;
  }

  get namedConfigFile(): string | undefined {
    return this.#options.config || undefined;
  }

  /** A path, false for --no-config, or undefined where there is none. */
  get configFile(): GlobalOptions["config"] {
    return this.#options.config ?? findConfigFile();
  }

  /** Throws unless a file or --no-config says which configuration is meant. */
  requireConfigChoice(problem: string): void {
    if (this.configFile !== undefined) return;
    throw usageError("needs_config", `${problem} Name the file with --config, or say --no-config.`);
  }

  get logger(): Logger {
    const level = logLevel();
    if (!level) throw usageError("invalid_config", LOG_LEVELS);
    this.#logger ??= pino({ name: "pg-drain", level }, pino.destination({ fd: 2, sync: true }));
    return this.#logger;
  }

  async config(): Promise<Config> {
    const file = this.configFile;
    return file ? loadConfig(file) : parseConfig({});
  }

  /** Without defaults. Call `config` first, which checks it. */
  async writtenConfig(): Promise<ConfigInput> {
    const file = this.configFile;
    return file ? ((await readConfig(file)) as ConfigInput) : {};
  }

  pool(size: number = FOREGROUND_SPARE_CONNECTIONS): Pool {
    this.#pool ??= createPool(size, databaseUrl(), () => (this.#password ??= this.#findPassword()));
    return this.#pool;
  }

  /** Only code has one. A file that is broken or hangs is reported by the commands that need it, and stops no other. */
  #findPassword(): Promise<Config["password"]> {
    const find = async (): Promise<Config["password"]> => {
      const file = this.configFile;
      const password = file && !file.endsWith(".json") ? (await this.writtenConfig()).password : undefined;
      return typeof password === "function" ? password : undefined;
    };
    return withTimeout(find, CONFIG_MS, () => new Error()).catch(() => undefined);
  }

  async engine({ fastCascade }: EngineFlags = {}): Promise<Engine> {
    const config = { ...(await this.config()), ...(fastCascade && { fastCascade }) };
    return new Engine(this.pool(config.connections + config.readAhead + FOREGROUND_SPARE_CONNECTIONS), config);
  }

  /** For a command on the rows of a table. `loss` is what would be amiss without the database's configuration. */
  async open(table: string, loss: string, flags?: EngineFlags): Promise<{ engine: Engine; schema: Schema }> {
    const engine = await this.engine(flags);
    if ((await readAccess(engine)).schema !== "absent")
      this.requireConfigChoice(`This database uses pg-drain, and without its configuration ${loss}.`);
    return { engine, schema: await engine.schema({ table: [table] }) };
  }

  /** Needs no configuration, so that a broken file cannot stand between an operator and the pauses. */
  async store(): Promise<Store> {
    const [{ storeOn }, { requireMigrated }] = await Promise.all([
      import("../store/store.ts"),
      import("../store/migrations.ts"),
    ]);
    const store = storeOn(this.pool());
    await requireMigrated(store);
    return store;
  }

  /** Prints the result: `value` with --json, and otherwise `text`. A `problem` fails the command, and is part of the JSON. */
  print(value: object, text: string, problem?: DrainError): void {
    if (!this.wantsJson && text) console.log(text);
    if (problem) reportError(problem, this.wantsJson, value);
    else if (this.wantsJson) console.log(JSON.stringify(value));
  }

  /** `question` is worked out only if there is someone to ask. */
  async confirm(yes: boolean | undefined, question: () => string | Promise<string>): Promise<void> {
    if (yes) return;
    if (!process.stdin.isTTY || !process.stderr.isTTY)
      throw usageError("needs_confirmation", "This changes rows, and there is no terminal to ask on. Add --yes.");
    const prompt = `${await question()} [y/N] `;
    const terminal = createInterface({ input: process.stdin, output: process.stderr });
    const answer = await terminal.question(prompt).catch(() => undefined);
    terminal.close();
    // Ctrl-C and Ctrl-D leave the cursor behind the question.
    if (answer === undefined) process.stderr.write("\n");
    if (!/^\s*y(es)?\s*$/i.test(answer ?? ""))
      throw new DrainError("refused", "declined", "Not confirmed; nothing was changed.");
  }

  /** Aborts at the first Ctrl-C or SIGTERM. A second one ends the process, which the server takes as a rollback. */
  interruption(): AbortSignal {
    const controller = new AbortController();
    const interrupt = (): void => (controller.signal.aborted ? process.exit(1) : controller.abort());
    process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
    return controller.signal;
  }

  async close(): Promise<void> {
    await this.#pool?.end();
  }
}
