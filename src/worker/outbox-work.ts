import type { FinishedDrain } from "../config/hooks.ts";
import { callAfterDelete, callOnFinished } from "../drain/hook-calls.ts";
import { DrainError } from "../errors.ts";
import { showDrain } from "../store/drain-views.ts";
import { failDrain } from "../store/drains.ts";
import { claimHookCall, removeHookCall } from "../store/outbox.ts";
import { endedBy } from "../store/records.ts";
import { endRun } from "../store/runs.ts";
import { type OutboxRecord, runs } from "../store/schema.ts";
import { WORK } from "../store/work.ts";
import { isAnotherSchemas } from "../store/workers.ts";
import type { WorkerContext } from "./context.ts";
import { FAILURES_IN_A_DAY } from "./delays.ts";
import type { Work } from "./work.ts";

export function outboxWork({ engine: { config }, store, metrics, self }: WorkerContext): Work<OutboxRecord> {
  return {
    kind: "hook",
    source: WORK.deliveries,
    mostFailures: FAILURES_IN_A_DAY,
    claim: (id) => claimHookCall(store, id),
    logFields: ({ hook, drainId, runId }) => ({
      hook: hook ?? "onFinished",
      drainId: drainId?.toString(),
      runId: runId?.toString(),
    }),

    async run(call) {
      const { hook, rows, drainId } = call;
      if (await isAnotherSchemas(store, self, call))
        throw new DrainError(
          "failed",
          "unlisted_parent",
          "This call is for another schema's hook. Start a worker for that schema.",
        );
      if (hook !== null) await callAfterDelete(config, { hook, rows });
      else {
        const drain = await showDrain(store, drainId as bigint);
        // One that has been retried since will be announced again when it ends.
        if (drain.finishedAt) await callOnFinished(config, drain as FinishedDrain);
      }
      return (tx) => removeHookCall(tx, call).then(() => undefined);
    },

    /** The rows are gone, so the call is owed for good. After a day its drain or run stops, so that no more pile up. */
    async giveUp(tx, { hook, drainId, runId }, error) {
      if (hook !== null && drainId !== null && (await failDrain(tx, drainId, error))) metrics.drainsStopped("failed");
      if (runId !== null) await endRun(tx, runId, endedBy(runs, error));
      return true;
    },
  };
}
