import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { type LocalServer, runProgram, type Settings, startCluster } from "./cluster.ts";

export interface StandbyOptions {
  /** Its application_name in the primary's pg_stat_replication. */
  name: string;
  /** Overrides the settings copied from the primary, such as recovery_min_apply_delay. */
  settings?: Settings;
}

const streamingTimeoutMs = 30_000;

/** Starts a physical replica of `primary`, and resolves once it is streaming. */
export async function startStandby(primary: LocalServer, { name, settings }: StandbyOptions): Promise<LocalServer> {
  const standby = await startCluster({
    bin: primary.bin,
    password: new URL(primary.url).password,
    // A standby introduces itself to its primary by its cluster_name.
    settings: { ...settings, cluster_name: name },
    initialize: (dataDirectory) =>
      runProgram(primary.bin, "pg_basebackup", [
        `--dbname=${primary.url}`,
        `--pgdata=${dataDirectory}`,
        "--write-recovery-conf",
        "--checkpoint=fast",
        "--no-sync",
      ]),
  });
  try {
    await waitUntilStreaming(primary, name);
    return standby;
  } catch (error) {
    await standby.stop();
    throw error;
  }
}

async function waitUntilStreaming(primary: LocalServer, name: string): Promise<void> {
  const streaming = "SELECT FROM pg_stat_replication WHERE application_name = $1 AND state = 'streaming'";
  const deadline = Date.now() + streamingTimeoutMs;
  const client = new pg.Client({ connectionString: primary.url, ssl: false });
  await client.connect();
  try {
    while ((await client.query(streaming, [name])).rowCount === 0) {
      if (Date.now() > deadline) throw new Error(`Standby ${name} did not start streaming.`);
      await sleep(50);
    }
  } finally {
    await client.end();
  }
}
