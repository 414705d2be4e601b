// pg-drain, through the three entry points of its package. They are loaded from dist/, and only by the methods that use
// them, so that the memory figures are their own.
import { execFileSync } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { Config } from "../src/index.ts";
import type { Prepare } from "./methods.ts";

const POLL_MS = 100;

const built = (path: string): string => new URL(`../dist/${path}`, import.meta.url).href;

export function library(settings: Config = {}): Prepare {
  return async (pool, { config, parents = 1 }) => {
    const { drain }: typeof import("../src/index.ts") = await import(built("index.js"));
    const options = { ...config, ...settings };
    return async () => {
      for (let key = 1; key <= parents; key++) {
        const parent = { table: "projects", key };
        let result = await drain(pool, parent, options);
        while (result.status === "over_budget") result = await drain(pool, parent, { ...options, state: result.state });
      }
    };
  };
}

export const archived: Prepare = async (pool, dataset) => {
  // In a process of its own, so that the worker's modules are not in the memory figure.
  execFileSync(process.execPath, [fileURLToPath(built("cli/main.js")), "migrate"], { stdio: "ignore" });
  return library({ parents: { projects: { archive: "1 day" } } })(pool, dataset);
};

/** Timed by the drains' own records, from the first slice to the end, which leaves out the wait for the next poll. */
export const worker: Prepare = async (pool, { config, parents = 1 }) => {
  const { migrate, startWorker }: typeof import("../src/worker/index.ts") = await import(built("worker/index.js"));
  await migrate(pool);
  await startWorker({ pool, config: { ...config, parents: { projects: {} } } });
  return async () => {
    await pool.query("SELECT pgdrain.enqueue('projects', g::text) FROM generate_series(1, $1) g", [parents]);
    while ((await pool.query("SELECT FROM pgdrain.drains WHERE finished_at IS NULL LIMIT 1")).rowCount)
      await sleep(POLL_MS);
    const { rows } = await pool.query(
      "SELECT extract(epoch FROM max(finished_at) - min(started_at)) AS seconds FROM pgdrain.drains",
    );
    return { seconds: Number(rows[0].seconds) };
  };
};

/** The command runs in this process, whose clock starts only with the first statement. */
export function command(line: string, settings: Config = {}): Prepare {
  return async (_pool, { config }) => {
    await writeFile("pg-drain.config.json", JSON.stringify({ ...config, ...settings }));
    process.argv.splice(2, Number.POSITIVE_INFINITY, ...line.split(" "), "--json");
    return async () => {
      await import(built("cli/main.js"));
    };
  };
}
