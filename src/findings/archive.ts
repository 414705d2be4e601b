import { error, warning } from "./kind.ts";
import type { OfTable } from "./schema.ts";

type OfColumn = OfTable & { readonly column: string };
type OfConstraint = OfTable & { readonly constraint?: string };

const UNFORESEEN = {
  triggers: "it has an UPDATE trigger",
  foreignKeys: "several of its references can be set",
};

/** What stops a restore, and what `verify` cannot search. None shows a value, since errors end up in logs. */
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
    "Put those back first. If a later drain took them, restore that one; what a trigger deleted is in no archive.",
    ({ table, parent, constraint, added }: OfConstraint & { parent: string; added?: string }) =>
      added === undefined
        ? { problem: `Archived rows of ${table} point at rows of ${parent} that have gone, through ${constraint}.` }
        : {
            problem: `With the default of the new column ${table}.${added}, archived rows would point at no row of ${parent}, through ${constraint}.`,
            remedy: "Add that row, or change the default.",
          },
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
    "Add it again, or give it its old name.",
    ({ table, column }: OfColumn) => ({
      problem: `${table}.${column} no longer exists.`,
    }),
  ),
  column_added: error(
    "A new NOT NULL column without a default",
    "Give it a default.",
    ({ table, column }: OfColumn) => ({
      problem: `${table}.${column} is new, NOT NULL and has no default.`,
    }),
  ),
  type_changed: error(
    "Columns whose type has changed",
    "Give the column its old type.",
    ({ table, state }: OfTable & { state: string }) => ({
      problem: `Archived values of ${table} no longer fit their column's type (SQLSTATE ${state}).`,
    }),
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
    (facts: { isCertain: boolean } & ({ drain: string } | { policy: string; isPaused: boolean })) => {
      const [who, remedy] =
        "drain" in facts
          ? [`Drain ${facts.drain}`, `See pg-drain show ${facts.drain}, and cancel it if it is for these rows.`]
          : [
              `Policy ${facts.policy}`,
              facts.isPaused
                ? "Change the policy before you resume it."
                : `Change the policy, or hold it with: pg-drain pause --policy ${facts.policy}`,
            ];
      return { problem: `${who} ${facts.isCertain ? "would" : "may"} delete restored rows again.`, remedy };
    },
  ),
  newer_archive: error("An archive from a newer version", "Upgrade.", () => ({
    problem: "A newer pg-drain wrote this archive.",
  })),
  not_archived: warning(
    "Triggers that delete rows which the archive will lack",
    "Describe what each deletes with links, or try the restore on a copy first.",
    ({ trigger }: { trigger: string }) => ({
      problem: `Trigger ${trigger} deletes rows, which the archive will lack. If an archived row points at one, the restore is refused.`,
      remedy: "Describe what it deletes with links, or try the restore on a copy first.",
    }),
  ),
  not_rehearsed: warning(
    "A trigger that rejects a restore's rehearsal",
    "If it rejects the restore too, disable it.",
    ({ table, state }: OfTable & { state: string }) => ({
      problem: `A trigger or function on ${table} rejected a rehearsal (SQLSTATE ${state}).`,
    }),
  ),
  not_verified: warning(
    "Places that verify did not search",
    "Search them yourself, or use a role that may.",
    (facts: { closedTable: string } | { archivedTable: string } | { column: string; parent: string }) => {
      if ("column" in facts)
        return {
          problem: `${facts.column} was not searched: it refers to ${facts.parent} by other columns than this key.`,
          remedy: "Search it for their values yourself.",
        };
      if ("archivedTable" in facts)
        return {
          problem: `Archived rows of ${facts.archivedTable} were not fully searched: the table has changed since, or this key alone cannot tell.`,
          remedy: "Search them with pg-drain archive export, or erase them with pg-drain archive drop.",
        };
      return {
        problem: `${facts.closedTable} was not searched: this role cannot read it.`,
        remedy: "Verify as the workers' role.",
      };
    },
  ),
};
