import { error, warning } from "./kind.ts";
import type { OfTable } from "./schema.ts";

/** `setting` is a policy, or an entry of its `orphans`, as the configuration names it. */
export interface OfPolicy {
  readonly setting: string;
}

/** What the check of a policy shows, or one of its runs. */
export const RETENTION_FINDINGS = {
  schema_failed: error(
    "A schema that does not fit its pattern's settings",
    "Mend that schema. The others do not wait for it.",
    ({ setting, schema, cause }: OfPolicy & { schema: string; cause: string }) => ({
      problem: `${setting} fails in schema ${schema}: ${cause}`,
    }),
  ),
  implausible_unit: error(
    "Times that do not fit their unit",
    "Check column and columnUnit.",
    (facts: { column: string } & ({ isUuid: true } | { unit: string; isEarly: boolean; likelyUnit?: string })) =>
      "isUuid" in facts
        ? {
            problem: `${facts.column} holds no UUID of version 7, and other versions have no time.`,
            remedy: "Choose a column that has the row's time.",
          }
        : {
            problem: `Read as ${facts.unit}, most of the newest ${facts.column} lie ${facts.isEarly ? "before 1990" : "after 2300"}.`,
            remedy: facts.likelyUnit && `Check columnUnit: they look like ${facts.likelyUnit}.`,
          },
  ),
  implausible_reference: error(
    "An orphans entry whose values rarely match",
    "Check its from and to.",
    ({ setting, key, sample, rival }: OfPolicy & { key: string; sample: string; rival?: string }) => ({
      key,
      problem: `${setting}: ${sample}.`,
      remedy: rival
        ? `They are found in ${rival}: check "to".`
        : 'Check "from" and "to", and leave out with "where" the rows that refer to something else.',
    }),
  ),
  malformed_reference: warning(
    "References that cannot be keys",
    "Their rows are never orphans. Correct their spelling to have them swept.",
    ({ setting, sample }: OfPolicy & { sample: string }) => ({ problem: `${setting}: ${sample}.` }),
  ),
  too_many_rows: error(
    "A run past maxRows",
    "Check the policy with --dry-run, and raise maxRows if it is right.",
    ({ table, maxRows }: OfTable & { maxRows: number }) => ({
      problem: `The run would take more than maxRows (${maxRows}) rows from ${table}.`,
      remedy: "Check the policy against its dry run's counts, and raise maxRows if they are right.",
    }),
  ),
  set_repeats: error(
    "A set that would change a row again at each run",
    "Have its where leave out the rows that are done, or give values that stay as they are.",
    ({ setting }: OfPolicy) => ({
      problem: `${setting}.set would change the same rows again at each run: once updated, they still match and still differ.`,
    }),
  ),
  set_not_checked: error(
    "A set that could not be checked beforehand",
    "Write SQL that only reads, and calls the table by its bare name. After a timeout it is a warning, and the run goes on.",
    ({ setting, cause }: OfPolicy & { cause: string }) => ({
      problem: `${setting}.set could not be checked on all rows: ${cause}.`,
    }),
  ),
  cascade_takes_unexpired: warning(
    "A cascade that takes rows before they expire",
    "To keep them, remove takeUnexpired, or make their foreign key SET NULL.",
    ({ table, rows }: OfTable & { rows: number }) => ({
      problem: `Rows of ${table} that have not expired, and would go by cascade with those that have: ${rows}.`,
    }),
  ),
  children_not_first: warning(
    "childrenFirst that cannot apply",
    "Remove the cause, or childrenFirst.",
    ({ setting }: OfPolicy) => ({
      problem: `${setting}.childrenFirst has no effect: a trigger, a hook, or a where that reads more than its row could change which rows have expired.`,
      remedy: "Remove that, or childrenFirst.",
    }),
  ),
  list_is_final: warning(
    "A --where that the job's own changes can make false",
    "To have each row checked again, leave that out of the condition, or put it in the table's guard.",
    ({ changed }: { changed: string }) => ({
      problem: `--where reads ${changed}, which the job itself changes. So the list is final: a listed row goes even if it no longer matches.`,
    }),
  ),
  list_full: warning(
    "More expired rows than one run lists",
    "Run it again for the rest.",
    ({ setting, megabytes, rows }: OfPolicy & { megabytes: number; rows: number }) => ({
      problem: `${setting} matches more rows than a run can list in ${megabytes} MB, so this run is limited to ${rows} of them.`,
    }),
  ),
  listing_timed_out: error(
    "A listing that times out",
    "Index what the policy looks up.",
    ({ setting, toIndex }: OfPolicy & { toIndex: string }) => ({
      problem: `${setting}: listing the rows that match timed out.`,
      remedy: `Index ${toIndex} and what the filter looks up, or begin with a longer olderThan or a narrower where.`,
    }),
  ),
  rows_not_counted: warning(
    "Leftover rows that were not counted",
    "Index what the policy looks up.",
    ({ setting, toIndex }: OfPolicy & { toIndex: string }) => ({
      problem: `${setting}: counting the expired rows that are left timed out, so some may have been missed.`,
      remedy: `Index ${toIndex}, and vacuum the table.`,
    }),
  ),
};
