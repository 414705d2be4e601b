import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFile, chown, mkdtemp, readFile } from "node:fs/promises";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { isRoot, serverAccount } from "./account.ts";
import { freePort } from "./free-port.ts";

export type Settings = Record<string, string | number | boolean>;

export interface Server {
  /** Connects as the superuser. */
  url: string;
  /** Stops the server for good and removes its files. */
  stop(): Promise<void>;
}

export interface LocalServer extends Server {
  port: number;
  /** The directory of this server's programs, psql and pg_dump among them. */
  bin: string;
  dataDirectory: string;
  /** Ends the server without a checkpoint, so that `start` goes through crash recovery. */
  crash(): Promise<void>;
  /** Starts a crashed server again on the same port. */
  start(): Promise<void>;
}

interface ClusterPlan {
  bin: string;
  password: string;
  settings: Settings;
  parentDirectory?: string;
  env?: Record<string, string>;
  /** Fills the data directory. Its parent is private to this server and is removed with it. */
  initialize(dataDirectory: string): Promise<void>;
}

// A bare environment keeps PGHOST, PGDATA and the like away from the throwaway server.
const processOptions = { ...serverAccount, cwd: "/", env: { PATH: process.env.PATH, LC_ALL: "C" } };

/** Runs one of PostgreSQL's programs as the user who owns the server. */
export async function runProgram(
  bin: string,
  program: string,
  args: string[],
  env: Record<string, string> = {},
): Promise<void> {
  try {
    await promisify(execFile)(join(bin, program), args, { ...processOptions, env: { ...processOptions.env, ...env } });
  } catch (error) {
    if (!isRoot || (error as NodeJS.ErrnoException).code !== "EACCES") throw error;
    throw new Error(`PostgreSQL cannot run as root, and other users cannot reach ${bin}. Set PG_BIN to one they can.`);
  }
}

/** Starts a server in a temporary directory, on a free loopback port. */
export async function startCluster(plan: ClusterPlan): Promise<LocalServer> {
  // Root's own TMPDIR is often closed to other users.
  const { bin, password, settings, initialize, parentDirectory = isRoot ? "/tmp" : tmpdir() } = plan;
  const directory = await mkdtemp(join(parentDirectory, "pg-drain-server-"));
  if (serverAccount) await chown(directory, serverAccount.uid, serverAccount.gid);
  const dataDirectory = join(directory, "data");
  const logFile = join(directory, "server.log");
  const stop = startJanitor(bin, directory);

  const control = (...args: string[]) =>
    runProgram(bin, "pg_ctl", [...args, "--wait", "--pgdata", dataDirectory], plan.env);
  const crash = () => control("stop", "--mode=immediate");
  const start = () =>
    control("start", "--log", logFile).catch(async (cause: unknown) => {
      const lastLines = (await readFile(logFile, "utf8")).trim().split("\n").slice(-10);
      throw new Error(`PostgreSQL did not start:\n${lastLines.join("\n")}`, { cause });
    });

  try {
    await initialize(dataDirectory);
    const port = await freePort();
    const address = { listen_addresses: "127.0.0.1", port, unix_socket_directories: "" };
    await appendFile(join(dataDirectory, "postgresql.conf"), configurationLines({ ...settings, ...address }));
    await start();
    const url = `postgres://postgres:${password}@127.0.0.1:${port}/postgres`;
    return { url, port, bin, dataDirectory, stop, crash, start };
  } catch (error) {
    await stop();
    throw error;
  }
}

/**
 * Starts a process that removes the server once its input closes, and returns the function that closes it.
 * The input also closes however this process ends, even by SIGKILL, so callers keep their signals to themselves.
 */
function startJanitor(bin: string, directory: string): () => Promise<void> {
  const script = 'read -r _; "$1/pg_ctl" stop --mode=immediate --pgdata "$2/data"; rm -rf "$2"';
  const janitor = spawn("/bin/sh", ["-c", script, "pg-drain-janitor", bin, directory], {
    ...processOptions,
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  const finished = once(janitor, "exit");
  janitor.unref();
  (janitor.stdin as Socket).unref();

  return async () => {
    janitor.ref();
    janitor.stdin.destroy();
    await finished;
  };
}

function configurationLines(settings: Settings): string {
  return Object.entries(settings)
    .map(([name, value]) => `${name} = '${String(value).replace(/['\\]/g, "$&$&")}'\n`)
    .join("");
}
