import { error, warning } from "./kind.ts";
import type { OfPolicy } from "./retention.ts";
import type { OfTable } from "./schema.ts";

export interface Detached extends OfTable {
  readonly parent: string;
  readonly isPending: boolean;
  readonly isCertain: boolean;
  /** The statements that put it back. Absent unless pg-drain detached it. */
  readonly attach: readonly string[] | undefined;
}

function whereItIs({ table, parent, isPending, isCertain, attach }: Detached): string {
  if (!attach) return `${table} is half detached from ${parent}`;
  const origin = isCertain ? parent : `what seems to be ${parent}`;
  return `pg-drain 0.2 left ${table} ${isPending ? "half detached" : "detached"} from ${origin}`;
}

function waysOut({ table, parent, isCertain, attach }: Detached): string {
  if (!attach) return `Wait for its DETACH to end, or run: ALTER TABLE ${parent} DETACH PARTITION ${table} FINALIZE;`;
  const drop = isCertain
    ? "A policy with dropPartitions drops it, unless its rows are needed."
    : "Drop it if its rows may go, or remove its comment if it is a copy.";
  return `${drop} To put it back, run in one transaction: ${attach.join("; ")};`;
}

/** What `dropPartitions` could do, could not do, or has left. */
export const PARTITION_FINDINGS = {
  could_drop_partitions: warning(
    "Partitions that could be dropped whole",
    "Set dropPartitions.",
    ({ setting, table }: OfPolicy & OfTable) => ({
      problem: `${setting} deletes row by row from ${table}, whose expired partitions could be dropped whole.`,
      remedy: 'Add "dropPartitions": true to the policy, or false to keep the partitions.',
    }),
  ),
  partition_not_dropped: warning(
    "Expired partitions that were not dropped",
    "Remove the cause that it names.",
    ({ setting, cause }: OfPolicy & { cause: string }) => ({
      problem: `${setting}.dropPartitions: ${cause}. Expired rows there are deleted in batches.`,
      remedy: "Change that, or remove dropPartitions.",
    }),
  ),
  partition_rows_estimated: warning(
    "A dropped partition whose count may be off",
    "For an exact count, run the policy while nothing updates or deletes in the table.",
    ({ setting, table }: OfPolicy & OfTable) => ({
      problem: `${setting}.dropPartitions: the count of ${table} gave way to a writer, and misses what that changed there.`,
    }),
  ),
  partition_detached: warning(
    "Partitions that are detached and not dropped",
    "Drop it, or attach it again.",
    (facts: Detached) => ({ problem: `${whereItIs(facts)}.`, remedy: waysOut(facts) }),
  ),
  partition_hides_rows: error(
    "Rows in a partition that has left its table",
    "Finish the DETACH, drop the partition, or attach it again.",
    (facts: Detached) => ({ problem: `${whereItIs(facts)}, so its rows would be missed.`, remedy: waysOut(facts) }),
  ),
};
