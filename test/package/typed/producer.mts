import pg from "pg";
import {
  type Config,
  cancelDrain,
  type Drain,
  DrainError,
  type DrainResult,
  type DrainStatus,
  defineConfig,
  drain,
  enqueue,
  getDrain,
  type PlanResult,
  plan,
  waitForDrain,
} from "pg-drain";

const pool = new pg.Pool();
const config: Config = defineConfig({
  parents: { projects: { delay: "7 days" } },
  hooks: { issues: { beforeDelete: (rows, tx) => tx.query("SELECT $1", [rows[0]?.id]) } },
});
// @ts-expect-error: a duration needs a unit
defineConfig({ budget: { time: 30 } });
// @ts-expect-error: a key is required
await enqueue(pool, { table: "projects" });

export const one: string = (await enqueue(pool, { table: "projects", key: 1n })).id;
export const many: { id: string }[] = await enqueue(pool, { table: "boards", keys: [{ tenant: "a", id: 1 }] });
try {
  const result: DrainResult = await drain(pool, { table: "projects", key: 1 }, { ...config, keepParent: true });
  if (result.status === "over_budget") await drain(pool, { table: "projects", key: 1 }, { state: result.state });
} catch (error) {
  if (error instanceof DrainError) console.log(error.code, error.progress?.deletedByTable);
}

export const planned: PlanResult = await plan(pool, { table: "projects", key: 1 }, config);
export const shown: Drain = await getDrain(pool, one);
export const requestedAt: string = shown.requestedAt;
export const finishedAt: string | null = (await waitForDrain(pool, 1n, { timeout: "1 minute" })).finishedAt;
export const status: DrainStatus = (await cancelDrain(pool, one, { force: true })).status;
// @ts-expect-error: a duration needs a unit
await waitForDrain(pool, one, { timeout: 1_000 });
