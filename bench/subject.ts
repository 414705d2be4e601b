// Runs one method in a process of its own, so that its peak memory is its own too.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import pg from "pg";
import { METHODS, type MethodName, type Outcome } from "./methods.ts";
import { startWireClock } from "./wire-clock.ts";

export interface Timing {
  /** From the first statement on, without VACUUM. */
  readonly seconds: number;
  readonly vacuumSeconds: number;
  readonly isFinished: boolean;
  readonly transactionMs: number[];
  readonly peakMegabytes: number;
}

// As the pg-drain command does.
setFlagsFromString("--semi-space-growth-factor=1");
setFlagsFromString("--heap-growing-percent=100");

const [method, dataset, timingFile] = process.argv.slice(2) as [MethodName, string, string];
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const work = await METHODS[method].prepare(pool, JSON.parse(dataset));
await pool.query("SELECT");
process.send?.("ready");
await once(process, "message");

const clock = startWireClock();
let outcome: Outcome | undefined;
// On exit, because the command ends the process itself.
process.on("exit", () => {
  const timing: Timing = {
    seconds: (performance.now() - (clock.startedAt ?? Number.NaN) - clock.vacuumMs) / 1000,
    vacuumSeconds: clock.vacuumMs / 1000,
    isFinished: true,
    transactionMs: clock.transactionMs,
    peakMegabytes: process.resourceUsage().maxRSS / 1024,
    ...outcome,
  };
  writeFileSync(timingFile, JSON.stringify(timing));
});
outcome = await work();
process.exit();
