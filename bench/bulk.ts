// Many parents as one job, by their keys.
import { writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { smallParents } from "./datasets.ts";
import type { Method, Prepare } from "./methods.ts";
import { command } from "./product.ts";
import type { Scenario } from "./scenarios.ts";

const POLL_MS = 100;
/** For the connections and the upkeep with which a worker starts, which are no part of a job. */
const SETTLE_MS = 500;

export function bulkScenario(parents: number): Scenario {
  return {
    name: "bulk",
    title: "50k parents of 16 rows, by key",
    dataset: smallParents(parents),
    methods: ["delete-keys", "keys-from", "bulk-worker"],
  };
}

const keysUpTo = (last: number): number[] => Array.from({ length: last }, (_, i) => i + 1);

const deleteKeys: Prepare =
  async (pool, { parents = 1 }) =>
  async () => {
    await pool.query("DELETE FROM projects WHERE id = ANY ($1)", [keysUpTo(parents)]);
  };

const keysFrom: Prepare = async (pool, dataset) => {
  await writeFile("keys.txt", keysUpTo(dataset.parents ?? 1).join("\n"));
  return command("run projects --keys-from keys.txt --yes")(pool, dataset);
};

/** The request and the job's slices, without the wait for the next poll between them. */
const throughWorker: Prepare = async (pool, { config, parents = 1 }) => {
  const { migrate, startWorker }: typeof import("../src/worker/index.ts") = await import(
    new URL("../dist/worker/index.js", import.meta.url).href
  );
  await migrate(pool);
  await startWorker({ pool, config: { ...config, parents: { projects: {} } } });
  await sleep(SETTLE_MS);
  return async () => {
    const startedAt = performance.now();
    await pool.query("SELECT pgdrain.enqueue_bulk('projects', array_agg(g)) FROM generate_series(1, $1::int) g", [
      parents,
    ]);
    const requestSeconds = (performance.now() - startedAt) / 1000;
    for (; ; await sleep(POLL_MS)) {
      const { rows } = await pool.query(
        "SELECT extract(epoch FROM finished_at - started_at) AS seconds FROM pgdrain.drains",
      );
      if (rows[0].seconds !== null) return { seconds: requestSeconds + Number(rows[0].seconds) };
    }
  };
};

export const BULK_METHODS = {
  "delete-keys": { title: "native cascade", prepare: deleteKeys },
  "keys-from": { title: "pg-drain, `--keys-from`", prepare: keysFrom },
  "bulk-worker": { title: "pg-drain, `enqueue_bulk` and a worker", prepare: throughWorker },
} satisfies Record<string, Method>;
