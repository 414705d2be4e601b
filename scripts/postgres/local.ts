import { randomUUID } from "node:crypto";
import { chmod, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { chosenMajor, findBinaries } from "./binaries.ts";
import { type LocalServer, runProgram, type Settings, startCluster } from "./cluster.ts";

export interface ServerOptions {
  /** Lines for postgresql.conf. Everything else keeps PostgreSQL's default. */
  settings?: Settings;
  /** 14 to 18. Defaults to PG_MAJOR, else to whichever is at hand. */
  major?: number;
  /** Where a local server keeps its files. Defaults to the temporary directory. */
  parentDirectory?: string;
  /** Environment variables for a local server. */
  env?: Record<string, string>;
}

/** Starts an empty throwaway server from local binaries. It ends with this process at the latest. */
export async function startLocalServer(options: ServerOptions = {}): Promise<LocalServer> {
  const { settings = {}, major, parentDirectory, env } = options;
  const bin = await findBinaries(chosenMajor(major));
  // Without a password, anyone on this machine could run programs as the server's user.
  const password = randomUUID();

  async function initialize(dataDirectory: string): Promise<void> {
    const passwordFile = join(dirname(dataDirectory), "password");
    await writeFile(passwordFile, password);
    // The server's user must read it whatever our umask is; the directory keeps everyone else out.
    await chmod(passwordFile, 0o644);
    await runProgram(bin, "initdb", [
      `--pgdata=${dataDirectory}`,
      `--pwfile=${passwordFile}`,
      "--username=postgres",
      "--auth=scram-sha-256",
      "--encoding=UTF8",
      "--locale=C",
      "--no-sync",
    ]);
  }

  return startCluster({ bin, password, settings, parentDirectory, env, initialize });
}
