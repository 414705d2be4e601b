import type { ClientBase, Pool } from "pg";
import type { ConfigInput } from "./config/schema.ts";
import type { DrainSliceOptions } from "./drain/types.ts";
import { rejectUnknownKeys } from "./errors.ts";
import type { ForegroundResult } from "./foreground/drain.ts";
import { configIn } from "./library/engine.ts";
import type { Parent } from "./rows/parent.ts";

export type { AfterDelete, BeforeDelete, FinishedDrain, HookRow, HookTransaction, OnFinished } from "./config/hooks.ts";
export { type ConfigInput as Config, defineConfig } from "./config/schema.ts";
export type { BatchReport as Batch, Counts, DrainResult, Observer, SavedState } from "./drain/types.ts";
export type { ErrorCode } from "./error-codes.ts";
export { DrainError, type ErrorKind, type Finding, type Progress } from "./errors.ts";
export { cancelDrain, getDrain, waitForDrain } from "./library/drains.ts";
export type { CancelOptions, Drain, DrainId, WaitOptions } from "./library/types.ts";
export type { Parent, ParentKey } from "./rows/parent.ts";
export { type Enqueued, enqueue, enqueueBulk, type RequestOptions } from "./store/enqueue.ts";
export type { Executor, Queryable } from "./store/executor.ts";
export type { DrainStatus } from "./store/types.ts";
export type { Wait } from "./throttle/wait.ts";

/** Any settings of the configuration, and those of this one call. */
export type DrainOptions = ConfigInput & DrainSliceOptions;

/**
 * Deletes a row and all that lies below it, in batches that each commit alone, until the budget is spent.
 * On `over_budget`, call it again with the result's `state`. Throws a `DrainError`.
 */
export async function drain(
  db: Pool | ClientBase,
  parent: Parent,
  options: DrainOptions = {},
): Promise<ForegroundResult> {
  rejectUnknownKeys(parent, ["table", "key"], "drain()'s parent");
  const { state, signal, observer, keepParent, ifExists } = options;
  const slice = { state, signal, observer, keepParent, ifExists };
  const config = configIn("drain", options, Object.keys(slice));
  // Loaded here, so that a producer that only enqueues does not pay for it.
  const [{ Engine }, { drainInForeground }] = await Promise.all([
    import("./drain/engine.ts"),
    import("./foreground/drain.ts"),
  ]);
  const engine = Engine.forCall(db, config, state !== undefined);
  return engine.db.reserve(() => drainInForeground(engine, parent, slice));
}
export { type ExportOptions, type ExportResult, exportRows } from "./library/export.ts";
export { type PlanResult, plan } from "./library/plan.ts";
export { type ArchiveId, type RestoreOptions, type RestoreResult, restore } from "./library/restore.ts";
export { type VerifyOptions, type VerifyResult, verify } from "./library/verify.ts";
