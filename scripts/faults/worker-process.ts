import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { until } from "./wait.ts";

const root = resolve(import.meta.dirname, "../..");

export interface LogLine {
  readonly level: number;
  readonly msg: string;
  readonly code?: string;
}

/** Starts the command from its source, with none of the developer's own connection variables. */
export function spawnCommand(args: string[], directory: string, url: string): ChildProcessWithoutNullStreams {
  const env = {
    PATH: process.env.PATH,
    DATABASE_URL: url,
    NODE_COMPILE_CACHE: join(root, "node_modules/.cache/pg-drain"),
  };
  return spawn(process.execPath, [join(root, "src/cli/main.ts"), ...args], { cwd: directory, env });
}

/** One `pg-drain worker`. */
export class WorkerProcess {
  readonly log: LogLine[] = [];
  wasEnded = false;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #closed: Promise<unknown>;

  constructor(directory: string, url: string, configFile: string) {
    this.#child = spawnCommand(["worker", "--config", configFile], directory, url);
    this.#closed = once(this.#child, "close");
    createInterface(this.#child.stderr).on("line", (line) => this.log.push(parseLine(line)));
  }

  get hasExited(): boolean {
    return this.#child.exitCode !== null;
  }

  async logged(pattern: RegExp): Promise<void> {
    const hasLogged = (): boolean => this.log.some(({ msg }) => pattern.test(msg));
    await until(`a worker to log ${pattern}`, () => hasLogged() || this.hasExited);
    if (!hasLogged()) throw new Error(`A worker exited: ${JSON.stringify(this.log.slice(-5))}`);
  }

  signal(signal: "SIGSTOP" | "SIGCONT"): void {
    this.#child.kill(signal);
  }

  /** Gives the exit code. */
  async end(signal: "SIGTERM" | "SIGKILL"): Promise<number | null> {
    this.wasEnded ||= !this.hasExited;
    this.#child.kill(signal);
    await this.#closed;
    return this.#child.exitCode;
  }
}

/** Anything that is not a log record, such as a stack trace, counts as fatal. */
function parseLine(line: string): LogLine {
  try {
    return JSON.parse(line);
  } catch {
    return { level: 60, msg: line };
  }
}
