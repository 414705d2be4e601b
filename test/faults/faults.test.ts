import { describe, inject, it, vi } from "vitest";
import { smallBehindHuge } from "../../scripts/faults/backlog.ts";
import { databaseCrashes, killedConnections } from "../../scripts/faults/database-faults.ts";
import { leastPrivileges, throughPgBouncer } from "../../scripts/faults/deployments.ts";
import { PGBOUNCER } from "../../scripts/faults/pgbouncer.ts";
import { frozenWorker, repeatedKills } from "../../scripts/faults/process-faults.ts";

const url = inject("serverUrl");

// Most of the time goes on waiting for heartbeats to be missed.
vi.setConfig({ maxConcurrency: 7 });

// The scenarios of `npm run faults`, in small. Each throws unless it ends in the native state with exact counts.
describe.concurrent("real workers reach the native end state", { timeout: 240_000 }, () => {
  it("when a frozen one wakes after another took over", () => frozenWorker(url, 1));
  it("under repeated SIGKILL", () => repeatedKills(url, 4));
  it("after a database crash", () => databaseCrashes(1));
  it("when their connections are killed", () => killedConnections(url, 4));
  it.skipIf(!PGBOUNCER)("through PgBouncer in transaction mode", () => throughPgBouncer(url, 3));
  it("with only the grants that doctor prints", () => leastPrivileges(url, 3));
  it("with many small drains behind a huge one", () => smallBehindHuge(url, 200, 10_000));
});
