import { spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Pool } from "pg";
import { expect } from "vitest";
import { type LocalServer, startLocalServer, startStandby } from "../../scripts/postgres/index.ts";
import { type ConfigInput, parseConfig } from "../../src/config/schema.ts";
import { Database } from "../../src/db/database.ts";
import { createPool } from "../../src/db/pool.ts";
import { diagnose } from "../../src/doctor/diagnosis.ts";
import { Engine } from "../../src/drain/engine.ts";
import { drain, type Finding, type Wait } from "../../src/index.ts";
import { Throttle } from "../../src/throttle/throttle.ts";
import { WalHistory } from "../../src/throttle/wal-history.ts";
import { until } from "../support/database.ts";
import { afterTest, overlapping } from "../support/overlap.ts";
import { MAIL } from "./support.ts";

const ADA = { table: "mailboxes", key: "ada@example.com" };
const BOB = { table: "mailboxes", key: "bob@example.com" };
const SHORT = { replicaLag: "2s" };

function open(url: string) {
  const pool = createPool(3, url);
  afterTest(() => pool.end());
  return pool;
}

async function startPrimary() {
  const server = await startLocalServer({ settings: { fsync: "off", wal_level: "logical" } });
  afterTest(server.stop);
  const pool = open(server.url);
  await pool.query(`${MAIL}; CREATE TABLE noise ()`);
  const write = () => pool.query("INSERT INTO noise DEFAULT VALUES");
  const check = (throttle: ConfigInput["throttle"], on: Pool = pool) =>
    new Throttle(new Database(on), parseConfig({ throttle }).throttle).check();
  /** The first look of a process that has just started. */
  const checkAfresh = (throttle: ConfigInput["throttle"]) => check(throttle, open(server.url));
  const untilListed = (where: string) =>
    until(async () => (await pool.query(`SELECT FROM pg_stat_replication WHERE ${where}`)).rowCount);
  return { server, pool, write, check, checkAfresh, untilListed };
}

async function startReplica(primary: LocalServer) {
  const standby = await startStandby(primary, { name: "reports" });
  afterTest(standby.stop);
  return open(standby.url);
}

/** Stops a process that this test started, until the test ends or the result is called. */
function freeze(pid: number) {
  let isFrozen = process.kill(pid, "SIGSTOP");
  const thaw = () => {
    if (isFrozen) process.kill(pid, "SIGCONT");
    isFrozen = false;
  };
  afterTest(thaw);
  return thaw;
}

function startProgram({ bin, url }: LocalServer, program: string, args: string[]) {
  const child = spawn(join(bin, program), [`--dbname=${url}`, ...args], { stdio: "ignore" });
  afterTest(() => void child.kill("SIGKILL"));
  return child.pid as number;
}

overlapping("replica lag holds a drain until replay catches up, unless the replica is ignored or hidden", async () => {
  const { server, pool, write, check, checkAfresh, untilListed } = await startPrimary();
  const replica = await startReplica(server);
  await pool.query("CREATE ROLE plain LOGIN PASSWORD 'plain'; GRANT ALL ON ALL TABLES IN SCHEMA public TO plain");
  const plain = open(Object.assign(new URL(server.url), { username: "plain", password: "plain" }).href);
  const warnings = async (throttle: ConfigInput["throttle"]) =>
    (await diagnose(new Engine(plain, parseConfig({ throttle })))).findings.map(({ code }) => code);

  await replica.query("SELECT pg_wal_replay_pause()");
  await until(async () => (await write()) && check(SHORT));
  await until(
    async () =>
      (await write()) && (await pool.query("SELECT FROM pg_stat_replication WHERE replay_lag > '2 s'")).rowCount,
  );
  await untilListed("replay_lsn < flush_lsn");

  expect(await checkAfresh(SHORT)).toMatchObject({ reason: "replica_lag" });
  expect(await checkAfresh({ replicaLag: "1 hour" })).toBeUndefined();
  expect(await check({ ...SHORT, ignoreReplicas: ["reports"] })).toBeUndefined();
  expect(await check({ ...SHORT, ignoreReplicas: ["another"] })).toMatchObject({ reason: "replica_lag" });
  expect(await check({ replicaLag: false })).toBeUndefined();

  const notices: Finding[] = [];
  const blind = await drain(plain, BOB, {
    throttle: SHORT,
    observer: { onNotice: (finding) => notices.push(finding) },
  });
  expect(blind.status).toBe("completed");
  expect(notices).toMatchObject([{ code: "replica_lag_hidden", remedy: expect.stringContaining("pg_read_all_stats") }]);
  const clock = (hours: number) => new Date(Date.now() + hours * 3_600_000).toISOString().slice(11, 16);
  expect(await warnings({ window: { from: clock(2), to: clock(3) } })).toEqual(["replica_lag_hidden"]);
  expect(await warnings({ ignoreReplicas: ["reports"] })).toEqual([]);
  await pool.query("GRANT pg_read_all_stats TO plain");
  expect(await warnings({})).toEqual([]);

  const waits: (Wait | undefined)[] = [];
  const draining = drain(plain, ADA, { throttle: SHORT, observer: { onWait: (wait) => void waits.push(wait) } });
  await until(() => waits.length > 0);
  expect(waits).toMatchObject([{ reason: "replica_lag", detail: expect.stringContaining('replica "reports"') }]);
  expect((await pool.query("SELECT FROM letters")).rowCount).toBe(300);

  await replica.query("SELECT pg_wal_replay_resume()");
  expect((await draining).status).toBe("completed");
  expect(waits.at(-1)).toBeUndefined();
  await until(async () => (await replica.query("SELECT FROM mailboxes")).rowCount === 0);
});

overlapping("lag is measured on a server that rejects the WAL position functions, as Aurora does", async () => {
  const { server, pool, write, check } = await startPrimary();
  await pool.query(`ALTER FUNCTION pg_current_wal_flush_lsn RENAME TO hidden;
    CREATE FUNCTION pg_catalog.pg_current_wal_flush_lsn() RETURNS pg_lsn LANGUAGE plpgsql
    AS $$ BEGIN RAISE object_not_in_prerequisite_state; END $$`);
  expect(await check(SHORT)).toBeUndefined();
  const replica = await startReplica(server);
  await replica.query("SELECT pg_wal_replay_pause()");
  await write();
  expect(await until(() => check(SHORT))).toMatchObject({ reason: "replica_lag" });
  await replica.query("SELECT pg_wal_replay_resume()");
  await until(async () => (await check(SHORT)) === undefined);
});

overlapping("a replica that stops answering counts as behind, once there is something that it lacks", async () => {
  const { server, pool, write, check, checkAfresh, untilListed } = await startPrimary();
  const replica = await startReplica(server);
  await write();
  await untilListed("replay_lsn = pg_current_wal_flush_lsn()");
  const thaw = freeze((await replica.query("SELECT pid FROM pg_stat_wal_receiver")).rows[0].pid);

  // The server may write WAL of its own at any time, and then this replica is rightly behind.
  const idle = await checkAfresh({ replicaLag: "1 ms" });
  const { rows } = await pool.query("SELECT replay_lsn < pg_current_wal_flush_lsn() AS lacks FROM pg_stat_replication");
  if (!rows[0].lacks) expect(idle).toBeUndefined();

  const reportedLag = async () => (await pool.query("SELECT replay_lag::text FROM pg_stat_replication")).rows;
  await write();
  const before = await reportedLag();
  await until(() => check(SHORT));
  expect(await reportedLag()).toEqual(before);
  expect(await checkAfresh(SHORT)).toMatchObject({ reason: "replica_lag" });
  expect(await checkAfresh({ replicaLag: "1 hour" })).toBeUndefined();

  thaw();
  await until(async () => !(await check(SHORT)));
});

overlapping("a logical consumer counts only on request, and a WAL archiver never", async () => {
  const { server, pool, write, check, untilListed } = await startPrimary();
  await pool.query("SELECT pg_create_logical_replication_slot('capture', 'test_decoding')");
  const directory = mkdtempSync(join(tmpdir(), "pg-drain-wal-"));
  afterTest(() => rmSync(directory, { recursive: true, force: true }));
  const archiver = startProgram(server, "pg_receivewal", [`--directory=${directory}`, "--synchronous"]);
  const confirming = ["--status-interval=1", "--fsync-interval=1"];
  const consumer = startProgram(server, "pg_recvlogical", ["--slot=capture", "--start", "--file=-", ...confirming]);
  for (const name of ["pg_receivewal", "pg_recvlogical"])
    await untilListed(`application_name = '${name}' AND state = 'streaming'`);
  freeze(archiver);
  const thaw = freeze(consumer);
  await write();

  const counting = { ...SHORT, logicalReplicas: true };
  expect(await until(() => check(counting))).toMatchObject({ detail: expect.stringContaining("pg_recvlogical") });
  expect(await check({ replicaLag: "1 ms" })).toBeUndefined();
  thaw();
  await until(async () => !(await check(counting)));
});

overlapping("the history of the WAL bounds a lag from both sides, however long it grows", async () => {
  const history = new WalHistory();
  for (let second = 1; second <= 5_000; second++) history.add(BigInt(100 * second), 1000 * second);
  const now = 5_000_000;
  expect(history.lagAt(500_000n, now)).toEqual({ atLeastMs: 0, atMostMs: 0 });
  expect(history.lagAt(498_950n, now)).toEqual({ atLeastMs: 10_000, atMostMs: 11_000 });
  expect(history.lagAt(50n, now)).toEqual({ atLeastMs: 4_999_000, atMostMs: Number.POSITIVE_INFINITY });
  expect(history.lagAt(100_050n, now).atLeastMs).toBeLessThanOrEqual(3_999_000);
  expect(history.lagAt(100_050n, now).atMostMs).toBeGreaterThanOrEqual(4_000_000);

  // A failover to a standby that lacked the latest WAL.
  history.add(499_000n, now + 60_000);
  expect(history.lagAt(499_000n, now + 90_000).atLeastMs).toBe(0);
});
