// Runs one method in a process of its own, so that its peak memory is its own too.
import { once } from "node:events";
import { setFlagsFromString } from "node:v8";
import pg from "pg";
import { METHODS, type MethodName } from "./methods.ts";

export interface Timing {
  /** Without VACUUM. */
  readonly seconds: number;
  readonly vacuumSeconds: number;
  readonly isFinished: boolean;
  /** Every transaction, also those that only read or were rolled back. */
  readonly transactionMs: number[];
  readonly peakMegabytes: number;
}

// As the pg-drain command does.
setFlagsFromString("--semi-space-growth-factor=1");

const [url, method, ...path] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString: url });
let transactionMs: number[] = [];
let vacuumMs = 0;

pool.on("connect", (client) => {
  const query = client.query.bind(client) as (...parameters: unknown[]) => Promise<unknown>;
  let begunAt: number | undefined;
  const timed = (statement: string | { text: string }, ...rest: unknown[]): Promise<unknown> => {
    const text = (typeof statement === "string" ? statement : statement.text).trimStart();
    const startedAt = performance.now();
    if (text.startsWith("BEGIN") && !text.includes("COMMIT")) begunAt = startedAt;
    const answered = (): void => {
      const elapsed = performance.now() - (begunAt ?? startedAt);
      if (text.startsWith("VACUUM")) vacuumMs += elapsed;
      else if (text === "COMMIT" || text === "ROLLBACK" || (begunAt === undefined && text.startsWith("DELETE"))) {
        transactionMs.push(elapsed);
        begunAt = undefined;
      }
    };
    // The pool's own query() passes a callback.
    const callback = rest.at(-1);
    if (typeof callback !== "function") return query(statement, ...rest).finally(answered);
    return query(statement, ...rest.slice(0, -1), (...results: unknown[]) => {
      answered();
      callback(...results);
    });
  };
  Object.assign(client, { query: timed });
});

const work = await METHODS[method as MethodName](pool, path);
await pool.query("SELECT");
process.send?.("ready");
await once(process, "message");

transactionMs = [];
const startedAt = performance.now();
const result = await work();
const timing: Timing = {
  seconds: typeof result === "number" ? result : (performance.now() - startedAt - vacuumMs) / 1000,
  vacuumSeconds: vacuumMs / 1000,
  isFinished: result !== false,
  transactionMs,
  peakMegabytes: process.resourceUsage().maxRSS / 1024,
};
process.send?.(timing, () => process.exit());
