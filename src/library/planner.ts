import type { Schema } from "../catalog/load.ts";
import type { BulkJob } from "../drain/bulk/key-range.ts";
import { type BulkPlan, planBulk } from "../drain/bulk/plan.ts";
import type { Engine } from "../drain/engine.ts";
import { describeFindings, errorsAmong } from "../errors.ts";
import { type Plan, planDrain } from "../preflight/plan.ts";
import type { ParentKey } from "../rows/parent.ts";

export interface PlanResult extends Plan, Partial<Pick<BulkPlan, "skippedByKey">> {
  /** Why the drain would be refused. */
  readonly error?: { readonly code: string; readonly message: string };
}

/** The rows to plan for: one, many, or with neither just their table. */
export interface Subject {
  readonly key?: ParentKey;
  readonly job?: BulkJob;
}

/** What the command `plan` and the library's `plan()` give. */
export async function makePlan({ db }: Engine, schema: Schema, { key, job }: Subject): Promise<PlanResult> {
  const plan = job ? await planBulk(db, schema, job) : await planDrain(db, schema, key);
  const errors = errorsAmong(plan.findings);
  return { ...plan, error: errors[0] && { code: errors[0].code, message: describeFindings(errors) } };
}
