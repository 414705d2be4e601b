import type { ClientBase, Pool } from "pg";
import type { ConfigInput } from "../config/schema.ts";
import { rejectUnknownKeys } from "../errors.ts";
import type { PlanResult } from "../plan/plan.ts";
import type { Parent } from "../rows/parent.ts";
import { configIn, withEngine } from "./engine.ts";

export type { PlanResult };

/**
 * What a drain of `parent` would delete and what would stop it, as `pg-drain plan --json` prints it. Changes nothing.
 * Without a key it checks only the schema. A refusal is a result; a missing row or a wrong setting throws a `DrainError`.
 */
export async function plan(
  db: Pool | ClientBase,
  parent: Pick<Parent, "table"> & Partial<Parent>,
  options: ConfigInput = {},
): Promise<PlanResult> {
  rejectUnknownKeys(parent, ["table", "key"], "plan()'s parent");
  const result = await withEngine(db, configIn("plan", options, []), async (engine) => {
    const { makePlan } = await import("../plan/plan.ts");
    return makePlan(engine, await engine.schema({ table: [parent.table] }), { key: parent.key }, options);
  });
  // As in JSON, a field that does not apply is absent.
  return JSON.parse(JSON.stringify(result));
}
