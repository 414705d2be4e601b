import { warning } from "./kind.ts";
import type { OfTable } from "./schema.ts";

interface OfPolicy {
  readonly setting: string;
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
  partition_detached: warning(
    "Partitions that are detached and not dropped",
    "Drop it, or attach it again.",
    ({ setting, table, cause }: OfPolicy & OfTable & { cause?: string }) =>
      cause === undefined
        ? {
            problem: `A run of ${setting} has detached ${table}, and stopped before it was dropped.`,
            remedy: "Run the policy with dropPartitions, or drop or attach that table yourself.",
          }
        : {
            problem: `${setting}.dropPartitions: ${table} has left its table, and is not dropped yet: ${cause}.`,
            remedy: "End any long transaction, and run the policy again.",
          },
  ),
};
