// The long fault run, on a throwaway PostgreSQL: npm run faults -- [--kills 200] [--fast-cascade] [scenario ...]
import { parseArgs } from "node:util";
import { smallBehindHuge } from "./faults/backlog.ts";
import { databaseCrashes, killedConnections } from "./faults/database-faults.ts";
import { leastPrivileges, throughPgBouncer } from "./faults/deployments.ts";
import { frozenWorker, repeatedKills } from "./faults/process-faults.ts";
import { rollingChange } from "./faults/rollout.ts";
import type { Venue } from "./faults/stage.ts";
import { startLocalServer } from "./postgres/index.ts";

const { values, positionals } = parseArgs({
  options: { kills: { type: "string", default: "200" }, "fast-cascade": { type: "boolean", default: false } },
  allowPositionals: true,
});
const kills = Number(values.kills);

const scenarios: Record<string, (venue: Venue) => Promise<string>> = {
  kills: (venue) => repeatedKills(venue, kills),
  "kills-with-hook": (venue) => repeatedKills(venue, Math.ceil(kills / 10), { hasHook: true }),
  frozen: (venue) => frozenWorker(venue, 3),
  crashes: (venue) => databaseCrashes(venue, 5),
  connections: (venue) => killedConnections(venue, 30),
  pgbouncer: (venue) => throughPgBouncer(venue, 20),
  grants: (venue) => leastPrivileges(venue, 20),
  rollout: (venue) => rollingChange(venue, 5),
  backlog: (venue) => smallBehindHuge(venue, 10_000, 250_000),
};

if (!Number.isInteger(kills) || kills < 1 || positionals.some((name) => !Object.hasOwn(scenarios, name))) {
  console.error(`Usage: npm run faults -- [--kills 200] [--fast-cascade] [${Object.keys(scenarios).join(" | ")} ...]`);
  process.exit(2);
}

const server = await startLocalServer();
for (const [name, run] of Object.entries(scenarios)) {
  if (positionals.length > 0 && !positionals.includes(name)) continue;
  const startedAt = performance.now();
  try {
    const summary = await run({ serverUrl: server.url, issues: 300, fastCascade: values["fast-cascade"] });
    console.log(`ok      ${name} (${Math.round((performance.now() - startedAt) / 1000)} s): ${summary}`);
  } catch (error) {
    console.log(`FAILED  ${name}:`, error);
    process.exitCode = 1;
  }
}
await server.stop();
