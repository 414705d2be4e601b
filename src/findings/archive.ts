import { error, warning } from "./kind.ts";
import type { OfTable } from "./schema.ts";

type OfColumn = OfTable & { readonly column: string };
type OfConstraint = OfTable & { readonly constraint?: string };
/** `command` restores the archives that have some of the parents too. */
type OfReference = OfConstraint & { readonly parent: string; readonly command?: string };

/** As a shell takes it. */
const using = (column: string, expression: string): string =>
  `--using '${`${column}=${expression}`.replaceAll("'", `'\\''`)}'`;

const UNFORESEEN = {
  set: "set gives them values that are not known beforehand",
  triggers: "it has an UPDATE trigger",
  foreignKeys: "several of its references can be set",
};

/** What stands in the way of an archive or its restore. None shows a value, since errors end up in logs. */
export const ARCHIVE_FINDINGS = {
  archive_needs_key: error(
    "Updated rows that a restore could not find again",
    "Give the table a primary key that the update leaves alone, or work without an archive.",
    ({ table, cause }: OfTable & { cause: keyof typeof UNFORESEEN }) => ({
      problem: `A restore could not find the updated rows of ${table} again: it has no key besides the columns that are set, and ${UNFORESEEN[cause]}.`,
    }),
  ),
  key_taken: error(
    "Keys that other rows have taken",
    "Delete or change those rows.",
    ({ table, constraint }: OfConstraint) => ({
      problem: `A row of ${table} has taken the key of an archived one, in ${constraint}.`,
      remedy: "Delete or change that row. pg-drain archive export shows the archived ones.",
    }),
  ),
  parent_gone: error(
    "Referenced rows that have gone",
    "Put those back first, or leave the rows that point at them in the archive with --skip-missing.",
    ({ table, parent, constraint, added, command, isLink }: OfReference & { added?: string; isLink: boolean }) => {
      if (added !== undefined)
        return {
          problem: `With the default of the new column ${table}.${added}, archived rows would point at no row of ${parent}, through ${constraint}.`,
          remedy: "Add that row, or change the default.",
        };
      const problem = `Archived rows of ${table} point at rows of ${parent} that have gone, through ${constraint}.`;
      if (command) return { problem, remedy: `Another archive has such rows. Restore them together: ${command}` };
      const asOrphans = isLink ? " To have them back as orphans, restore without that link." : "";
      return {
        problem,
        remedy: `Put those back first, or leave these in the archive with --skip-missing.${asOrphans}`,
      };
    },
  ),
  reference_cleared: warning(
    "References that come back as NULL",
    "If another archive has those rows, restore both together.",
    ({ table, parent, count, command }: OfReference & { count: number }) => ({
      problem: `The row of ${parent} that ${count} of the archived rows of ${table} pointed at has gone, so that reference comes back as NULL.`,
      remedy: command ? `Another archive may have it. To keep the reference: ${command}` : "Nothing is needed.",
    }),
  ),
  archived_twice: warning(
    "Keys that were inserted again during the drain",
    "The row as it was first archived comes back.",
    ({ table, constraint }: OfConstraint) => ({
      problem: `The archive has a key of ${table} more than once, in ${constraint}.`,
    }),
  ),
  not_found_again: warning(
    "Rows without a key that a restore did not find",
    "Read their old values with pg-drain archive export, or undo the change and restore again.",
    ({ table, rows }: OfTable & { rows: number }) => ({
      problem: `${table} has no key, and ${rows} of its updated rows have been changed or deleted since. They did not get their old values back.`,
    }),
  ),
  archive_lacks: warning(
    "Rows that no archive has",
    "Only a backup has those rows.",
    (facts: { earlier: string } | { emptiedTables: readonly string[] }) => ({
      problem:
        "earlier" in facts
          ? `The work began as ${facts.earlier}, which had no archive or whose archive has gone.`
          : `A trigger or hook dropped or truncated ${facts.emptiedTables.join(", ")}, whose rows were not archived.`,
    }),
  ),
  hook_has_run: warning(
    "Hooks that have run for restored rows",
    "Put back what it removed yourself.",
    ({ hook, rows }: { hook: string; rows: number }) => ({
      problem: `The hook ${hook} has run for ${rows} of these rows, and a restore does not undo that.`,
    }),
  ),
  untyped_archive: warning(
    "An archive from 0.2",
    "If a column's type has changed since, convert it with --using.",
    () => ({ problem: "This archive is from 0.2 and has no types, so its values are read as today's." }),
  ),
  table_gone: error(
    "A table that no longer exists",
    "Create it again, or give it its old name.",
    ({ table }: OfTable) => ({
      problem: `${table} no longer exists.`,
    }),
  ),
  column_gone: error(
    "A column that no longer exists",
    "Add it again, or name its successor with --using.",
    ({ table, column, old, renamedTo }: OfColumn & { old: string; renamedTo?: string }) => ({
      problem: `${table}.${column} no longer exists.`,
      remedy: renamedTo
        ? `It has been renamed. Add ${using(renamedTo, old)}`
        : "Add it again, or give it its old name.",
    }),
  ),
  column_replaced: error(
    "A column that another of its name has replaced",
    "Say with --using what the new one is to hold.",
    ({ table, column, old, setting }: OfColumn & { old: string; setting: string }) => ({
      problem: `${table}.${column} is not the column that was archived under that name.`,
      remedy: `Say what it is to hold, such as ${using(setting, old)} or ${using(setting, "DEFAULT")}`,
    }),
  ),
  column_added: error(
    "A new NOT NULL column without a default",
    "Give it a default, or a value with --using.",
    ({ table, column }: OfColumn) => ({
      problem: `${table}.${column} is new, NOT NULL and has no default.`,
    }),
  ),
  type_changed: error(
    "Columns whose type has changed",
    "Say how to convert the values with --using.",
    (facts: (OfTable & { state: string }) | (OfColumn & Record<"old" | "was" | "is" | "setting", string>)) =>
      "state" in facts
        ? { problem: `Archived values of ${facts.table} no longer fit their column's type (SQLSTATE ${facts.state}).` }
        : {
            problem: `${facts.table}.${facts.column} was archived as ${facts.was}, and is now ${facts.is}.`,
            remedy: `Give the expression that converted the other rows. If they kept their values, that is ${using(facts.setting, facts.old)}`,
          },
  ),
  check_fails: error(
    "Constraints that archived rows break",
    "Drop that constraint.",
    ({ table, constraint }: OfConstraint) => ({
      problem: `Archived rows of ${table} break ${constraint}.`,
    }),
  ),
  partition_gone: error("Rows that no partition takes", "Create that partition again.", ({ table }: OfTable) => ({
    problem: `No partition of ${table} takes some of its archived rows.`,
  })),
  insert_trigger: error(
    "INSERT triggers that are not accepted",
    "Disable each one, or name it in allowTriggers.",
    ({ entries }: { entries: string[] }) => ({
      problem: `${entries.length > 1 ? `${entries.length} INSERT triggers` : "An INSERT trigger"} would fire for restored rows.`,
      remedy: `Disable each, or accept it with "allowTriggers": ${JSON.stringify(entries)}.`,
    }),
  ),
  insert_rule: error(
    "A rule that rewrites an INSERT",
    "Disable it.",
    ({ table, name }: OfTable & { name: string }) => ({
      problem: `Rule ${name} rewrites an INSERT into ${table}.`,
    }),
  ),
  missing_privilege: error(
    "Missing privileges for a restore",
    "Grant them, or use another role.",
    (facts: OfTable | (OfTable & { privilege: string; sqlName: string })) =>
      "privilege" in facts
        ? {
            problem: `This role lacks ${facts.privilege} on ${facts.table}.`,
            remedy: `GRANT ${facts.privilege} ON ${facts.sqlName} TO it, or restore as the table's owner.`,
          }
        : {
            problem: `This role cannot write all that the archive has of ${facts.table}.`,
            remedy: "Restore as the table's owner.",
          },
  ),
  deleted_again: error(
    "Work that would delete restored rows again",
    "Cancel the drain, or pause the policy.",
    (facts: { isCertain: boolean } & ({ drain: string } | { policy: string; isPaused: boolean; blanks?: boolean })) => {
      const [who, remedy] =
        "drain" in facts
          ? [`Drain ${facts.drain}`, `See pg-drain show ${facts.drain}, and cancel it if it is for these rows.`]
          : [
              `Policy ${facts.policy}`,
              facts.isPaused
                ? "Change the policy before you resume it."
                : `Change the policy, or hold it with: pg-drain pause --policy ${facts.policy}`,
            ];
      const verb = "policy" in facts && facts.blanks ? "blank" : "delete";
      return { problem: `${who} ${facts.isCertain ? "would" : "may"} ${verb} restored rows again.`, remedy };
    },
  ),
  newer_archive: error("An archive from a newer version", "Upgrade.", () => ({
    problem: "A newer pg-drain wrote this archive.",
  })),
  not_archived: warning(
    "Triggers that delete rows which the archive will lack",
    "Describe what each deletes with links, or try the restore on a copy first.",
    ({ trigger, empties }: { trigger: string; empties: boolean }) => ({
      problem: empties
        ? `Trigger ${trigger} drops or truncates a table, whose rows the archive will lack.`
        : `Trigger ${trigger} deletes rows, which the archive will lack. If an archived row points at one, the restore is refused.`,
      remedy: "Describe what it deletes with links, or try the restore on a copy first.",
    }),
  ),
  restore_needs: warning(
    "INSERT triggers that a restore would fire",
    "For a restore, disable each one or name it in allowTriggers.",
    ({ trigger, clashesIn }: { trigger: string; clashesIn?: string }) =>
      clashesIn
        ? {
            problem: `A restore would fire trigger ${trigger}, which inserts into ${clashesIn} rows that the archive will have too.`,
            remedy: "It will have to be disabled for the restore.",
          }
        : {
            problem: `A restore would fire trigger ${trigger} for the rows that it inserts.`,
            remedy: "It will have to be disabled for the restore, or named in allowTriggers.",
          },
  ),
  not_erased: warning(
    "Archived rows that archive erase has left",
    "Read them with pg-drain archive export, or erase their archive with pg-drain archive drop.",
    ({
      table,
      rows,
      archive,
      named,
      owner,
    }: OfTable & { rows?: number; archive?: string; named?: string; owner?: string }) => {
      if (rows === undefined)
        return {
          problem: `Archived rows of ${table} were not fully searched: the table has changed since, or this key alone cannot tell.`,
        };
      if (archive)
        return {
          problem: `In the archive of ${archive}, ${rows} of the rows of ${table} stay and may be this row's: what tied them to their owner has gone.`,
          remedy: `Read them with pg-drain archive export ${named} --to <folder>. To erase only those, run pg-drain archive erase ${owner} <key> for each row of ${owner} that they belong to. pg-drain archive drop ${named} erases the whole archive.`,
        };
      return {
        problem: `${rows} of the archived rows of ${table} point at it through a key that deletes nothing, and stay.`,
        remedy: "Add that key to follow or detach, and erase again.",
      };
    },
  ),
  not_rehearsed: warning(
    "A trigger that rejects a restore's rehearsal",
    "If it rejects the restore too, disable it.",
    ({ table, state, triggers }: OfTable & { state: string; triggers: readonly string[] }) => ({
      problem: `${triggers.length > 0 ? `Trigger ${triggers.join(" or ")}` : `A function on ${table}`} rejected a rehearsal (SQLSTATE ${state}).`,
    }),
  ),
};
