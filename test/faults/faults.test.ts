import { describe, it, vi } from "vitest";
import { smallBehindHuge } from "../../scripts/faults/backlog.ts";
import { databaseCrashes, killedConnections } from "../../scripts/faults/database-faults.ts";
import { leastPrivileges, throughPgBouncer } from "../../scripts/faults/deployments.ts";
import { PGBOUNCER } from "../../scripts/faults/pgbouncer.ts";
import { frozenWorker, repeatedKills } from "../../scripts/faults/process-faults.ts";
import { rollingChange } from "../../scripts/faults/rollout.ts";
import { serverUrl } from "../support/database.ts";

const venue = { serverUrl, issues: 100, fastCascade: false };
// Only two scenarios run in both modes here, to keep the suite short. `npm run faults -- --fast-cascade` runs all.
const fast = { ...venue, fastCascade: true };

// Most of the time goes on waiting for heartbeats to be missed. Each has up to three workers, which must get to send theirs.
vi.setConfig({ maxConcurrency: 5 });

// The scenarios of `npm run faults`, in small. Each throws unless it ends in the native state with exact counts.
describe.concurrent("real workers reach the native end state", { timeout: 600_000 }, () => {
  it("when a frozen one wakes after another took over", () => frozenWorker(venue, 1));
  it("under repeated SIGKILL", () => repeatedKills(venue, 3));
  it("under repeated SIGKILL, with fastCascade", () => repeatedKills(fast, 2));
  it("after a database crash", () => databaseCrashes(venue, 1));
  it("when their connections are killed", () => killedConnections(venue, 4));
  it.skipIf(!PGBOUNCER)("through PgBouncer, with fastCascade", () => throughPgBouncer(fast, 2));
  it.skipIf(!PGBOUNCER)("through PgBouncer in transaction mode", () => throughPgBouncer(venue, 3));
  it("with only the grants that doctor prints", () => leastPrivileges(venue, 3));
  it("through a rolling change of configuration", () => rollingChange(venue, 1));
  it("with many small drains behind a huge one", () => smallBehindHuge(venue, 50, 2_500));
});
