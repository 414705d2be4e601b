// The long fault run, on a throwaway PostgreSQL: npm run faults -- [--kills 200] [scenario ...]
import { parseArgs } from "node:util";
import { smallBehindHuge } from "./faults/backlog.ts";
import { databaseCrashes, killedConnections } from "./faults/database-faults.ts";
import { leastPrivileges, throughPgBouncer } from "./faults/deployments.ts";
import { frozenWorker, repeatedKills } from "./faults/process-faults.ts";
import { startLocalServer } from "./postgres/index.ts";

const { values, positionals } = parseArgs({
  options: { kills: { type: "string", default: "200" } },
  allowPositionals: true,
});
const kills = Number(values.kills);

const scenarios: Record<string, (serverUrl: string) => Promise<string>> = {
  kills: (url) => repeatedKills(url, kills),
  "kills-with-hook": (url) => repeatedKills(url, Math.ceil(kills / 10), { hasHook: true }),
  frozen: (url) => frozenWorker(url, 3),
  crashes: () => databaseCrashes(5),
  connections: (url) => killedConnections(url, 30),
  pgbouncer: (url) => throughPgBouncer(url, 20),
  grants: (url) => leastPrivileges(url, 20),
  backlog: (url) => smallBehindHuge(url, 10_000, 250_000),
};

if (!Number.isInteger(kills) || kills < 1 || positionals.some((name) => !Object.hasOwn(scenarios, name))) {
  console.error(`Usage: npm run faults -- [--kills 200] [${Object.keys(scenarios).join(" | ")} ...]`);
  process.exit(2);
}

const server = await startLocalServer();
for (const [name, run] of Object.entries(scenarios)) {
  if (positionals.length > 0 && !positionals.includes(name)) continue;
  const startedAt = performance.now();
  try {
    const summary = await run(server.url);
    console.log(`ok      ${name} (${Math.round((performance.now() - startedAt) / 1000)} s): ${summary}`);
  } catch (error) {
    console.log(`FAILED  ${name}:`, error);
    process.exitCode = 1;
  }
}
await server.stop();
