import { error, warning } from "./kind.ts";
import type { OfTable } from "./schema.ts";

/** What only shows once batches run. */
export const BATCH_FINDINGS = {
  batch_too_small: error(
    "A row whose DELETE changes more than a batch",
    "Raise batchSize.",
    ({ rows, mostRows }: { rows: number; mostRows: number }) => ({
      problem: `Deleting one row changes ${rows} rows, through triggers, hooks or ON UPDATE actions, and a batch may change ${mostRows}.`,
    }),
  ),
  too_slow: error(
    "An emptied row whose DELETE times out",
    "Index the keys that point at it, or look for a slow trigger.",
    ({ table, indexes }: OfTable & { indexes: string[] }) => ({
      problem: `Deleting one emptied row of ${table} timed out.`,
      remedy: indexes.join(" ") || "Look for a slow trigger, or VACUUM the tables that point at it.",
    }),
  ),
  fixed_cost: warning(
    "Batches that are slow at any size",
    "Look at the filter, statement triggers, hooks and indexes.",
    ({ table, triggers, targetMs, fixedMs }: OfTable & { triggers: string[]; targetMs: number; fixedMs: number }) => {
      const suspects = triggers.length > 0 ? `, as with statement trigger ${triggers.join(", ")}` : "";
      return {
        problem: `A batch on ${table} takes over ${targetMs} ms however few rows it has${suspects}, so its batches are made longer.`,
        remedy: `Look for about ${Math.round(fixedMs)} ms in a filter, a statement trigger, a hook, a missing index or the network.`,
      };
    },
  ),
  rows_remain: error(
    "Rows that keep coming back",
    "Look for a trigger that keeps rows, or puts them back.",
    ({ table }: OfTable) => ({ problem: `Rows below ${table} stay however often they are deleted.` }),
  ),
  no_headway: error(
    "A batch that is rolled back again and again",
    "Remove the cause, and run it again.",
    ({ times, cause }: { times: number; cause: string }) => ({
      problem: `The same batch was rolled back ${times} times, with no other session in its way: ${cause}.`,
    }),
  ),
  rows_left: error(
    "Chosen rows that outlast every pass",
    "Look for a trigger or hook that keeps them or puts them back.",
    ({ setting, table, rows }: OfTable & { setting: string; rows: number }) => ({
      problem: `${setting}: ${rows} expired rows of ${table} are still there, although nothing protects them.`,
      remedy: "Look for a trigger or hook that puts them back, or an extension that stores them outside the table.",
    }),
  ),
  hook_timeout: error(
    "A hook that takes too long",
    "Move slow work to afterDelete, or raise the hook's timeout.",
    ({ hook, timeoutMs }: { hook: string; timeoutMs: number }) => ({
      problem: `The beforeDelete hook of ${hook} did not return within ${timeoutMs} ms.`,
    }),
  ),
  hook_bypassed: error(
    "Rows that would get past their hook",
    "Describe what the trigger deletes with links instead.",
    ({ table, deleted, given, hasKey }: OfTable & { deleted: number; given: number; hasKey: boolean }) => ({
      problem: `${deleted} rows of ${table} went in a batch whose hooks were given ${given}.`,
      remedy: hasKey
        ? "A trigger or another hook deletes or keeps rows there: describe that with links instead."
        : "Give the table a primary key if a hook updates its rows; if a trigger deletes them, use links instead.",
    }),
  ),
  protect_bypassed: error(
    "Rows that would get past protect",
    "Describe what the trigger or hook deletes with links instead.",
    ({ table }: OfTable) => ({
      problem: `A trigger or hook deletes rows of ${table}, where protect keeps some, and they cannot be checked.`,
    }),
  ),
  archive_bypassed: error(
    "Rows that would get past the archive",
    "Look for an ON UPDATE action, or a trigger that keeps rows there; or work without an archive.",
    ({ table }: OfTable) => ({
      problem: `A batch would change other rows of ${table} than those that it has archived.`,
    }),
  ),
  table_changed: error("A table that changed after its rows were listed", "Run it again.", ({ table }: OfTable) => ({
    problem: `${table} has been rewritten or altered, so the rows that were listed at the start cannot be found.`,
  })),
};
