import { error, warning } from "./kind.ts";

export interface OfTable {
  readonly table: string;
}

export interface UnlinkedColumn {
  readonly relation: { readonly label: string; readonly settingName: string };
  readonly column: { readonly name: string; readonly sqlName: string };
  /** Absent for a polymorphic column whose types name no table. */
  readonly target?: { readonly label: string };
  readonly type?: { readonly column: { readonly name: string }; readonly values: readonly string[] | undefined };
  readonly link?: object;
}

/** `role` is quoted already. */
export function replicaRoleGrant(role: string): string {
  return `GRANT SET ON PARAMETER session_replication_role TO ${role};`;
}

/** What the catalog shows, whichever row is drained. */
export const SCHEMA_FINDINGS = {
  trigger_not_accepted: error(
    "DELETE triggers that are not accepted",
    "Read each one, and list it in allowTriggers if it may fire in batches.",
    (facts: OfTable & { name: string; entry: string; summary: string; isOnParent: boolean }) => ({
      problem: `DELETE trigger ${facts.name} on ${facts.table} (${facts.summary}) ${
        facts.isOnParent
          ? "would fire after the rows below have gone, too late to veto or to read them"
          : "would see ancestors that one DELETE has already removed, and could leave another state"
      }.`,
      remedy: `If that is harmless, accept it with "allowTriggers": [${JSON.stringify(facts.entry)}].`,
    }),
  ),
  unknown_trigger: warning(
    "Accepted triggers that do not exist",
    "Correct or remove the entry in allowTriggers.",
    ({ table, name, hint }: OfTable & { name: string; hint: string }) => ({
      problem: `allowTriggers: ${table} has no enabled DELETE or INSERT trigger ${name}.`,
      remedy: hint || "Remove the entry.",
    }),
  ),
  unmatched_pattern: warning(
    "Patterns that match no table",
    "Check its spelling, unless no such schema has been created yet.",
    ({ setting, pattern }: { setting: string; pattern: string }) => ({
      problem: `${setting}: no table matches ${pattern}, so the entry does nothing.`,
    }),
  ),
  rule: error(
    "Rules that rewrite a DELETE or UPDATE",
    "Replace the rule with a trigger, or disable it.",
    ({ table, name, event }: OfTable & { name: string; event: string }) => ({
      problem: `Rule ${name} rewrites each ${event} on ${table}, so batches would not do what a cascade does.`,
      remedy: `Replace it with a trigger, or: ALTER TABLE ${table} DISABLE RULE ${name};`,
    }),
  ),
  unlinked_column: warning(
    "Columns that look like references and have no foreign key",
    "Their rows stay. List each in links, or in ignore.",
    ({ relation, column, target, type, link }: UnlinkedColumn) => {
      const key = `${relation.label}.${column.name}`;
      const seems = type ? `refers, as ${type.values}, to` : "is named like a key to";
      const entry = Object.entries(link ?? {}).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
      const otherwise = target ? "No link can reach them" : "Give it a link with a where for each type";
      const deleting = link ? `To delete them too: "links": [{ ${entry.join(", ")} }]` : otherwise;
      return {
        key,
        problem: target
          ? `${key} ${seems} ${target.label} but has no foreign key, so its rows would stay.`
          : `${key} could refer to any table: the values of ${type?.column.name} do not say which.`,
        remedy: `${deleting}. To leave them, list ${JSON.stringify(`${relation.settingName}.${column.sqlName}`)} in ignore.`,
      };
    },
  ),
  undecided_key: error(
    "Foreign keys that have no rule",
    "List each in follow, detach or protect.",
    ({ key, entry }: { key: string; entry: string | string[] }) => ({
      key,
      problem: `${key} is NO ACTION, so any of its rows can refuse a drain.`,
      remedy: `List ${JSON.stringify(entry)} in follow to delete them, in detach to keep them, or in protect if they should block.`,
    }),
  ),
  misdirected_reference: error(
    "An orphans entry whose column refers to another table",
    'Correct its "to" or its "where". If it is right, list the same from, to and where in links too.',
    ({ setting, key, target, sign }: { setting: string; key: string; target: string; sign: string }) => ({
      key,
      problem: `${setting}: ${key} does not seem to refer to ${target}: ${sign}.`,
    }),
  ),
  orm_rules: warning(
    "Delete rules that the application's models hold",
    "Write them to a file with pg-drain rules, and list that in extends.",
    ({ orm }: { orm: "django" | "rails" }) => ({
      problem:
        orm === "django"
          ? "Django declares every foreign key as NO ACTION, whatever its on_delete is, so no entry is suggested."
          : "This is a Rails database, and its models say which rows depend on which.",
      remedy: `Run: pg-drain rules ${orm} | ${orm === "django" ? "python manage.py shell" : "bin/rails runner -"} and add "extends": ["./pg-drain.rules.json"]. Run it again when the models change.`,
    }),
  ),
  untranslated_rule: warning(
    "What the application does on a delete, and a drain does not",
    "Do it in a hook if it matters.",
    ({ file, line }: { file: string; line: string }) => ({ problem: `${file} lists as untranslated: ${line}` }),
  ),
  not_verified: warning(
    "Places that verify could not search",
    "Search them yourself, or use a role that may. If they hold nothing of the row, list them in ignore.",
    ({ place, cause }: { place: string; cause: string }) => ({ problem: `${place} could not be verified: ${cause}.` }),
  ),
  cannot_write: error("A connection that cannot write", "Connect to the primary, as a role that may write.", () => ({
    problem:
      "This connection is read-only: the server is a standby, or default_transaction_read_only is on. No drain or worker can run on it.",
  })),
  large_objects: warning(
    "Large objects that would be left behind",
    "Unlink them with a lo_manage trigger or a beforeDelete hook, or run vacuumlo afterwards.",
    ({ column }: { column: string }) => ({
      problem: `${column} can hold large objects, which stay in pg_largeobject when its rows go.`,
    }),
  ),
  missing_index: warning(
    "Lookups without an index",
    "Create the index, or each lookup scans the table.",
    (
      facts: { statements: string[] } & ({ key: string; parent: string } | { lookup: string; isPerBatch: boolean }),
    ) => ({
      remedy: facts.statements.join(" "),
      ...("key" in facts
        ? {
            key: facts.key,
            problem: `${facts.key} has no usable index, so each row deleted from ${facts.parent} scans its table.`,
          }
        : {
            problem: `${facts.lookup} has no usable index, so each ${facts.isPerBatch ? "batch may scan" : "run scans"} the whole table.`,
          }),
    }),
  ),
  missing_grant: error(
    "Missing privileges",
    "Apply what doctor --grants prints.",
    (facts: { role: string; need: string; grants: string[] } | { setting: string; cause: string }) =>
      "role" in facts
        ? { problem: `Role ${facts.role} lacks privileges: ${facts.need}.`, remedy: facts.grants.join(" ") }
        : {
            problem: `${facts.setting} cannot tell which rows have expired: ${facts.cause}.`,
            remedy: "GRANT SELECT on that table to this role, and give it BYPASSRLS if the table has row security.",
          },
  ),
  row_security: error(
    "Row security that hides rows",
    "Give the role BYPASSRLS.",
    ({ role, tables }: { role: string; tables: string }) => ({
      problem: `Row security on ${tables} can hide rows from ${role}, which a cascade would still reach.`,
      remedy: `ALTER ROLE ${role} BYPASSRLS;`,
    }),
  ),
  replica_identity: error(
    "Published tables without a replica identity",
    "Give the table a primary key or REPLICA IDENTITY FULL.",
    ({ table, cause }: OfTable & { cause: string }) => ({
      problem: `${table} is published, and the server objects: ${cause}.`,
      remedy: `Give it a primary key, or: ALTER TABLE ${table} REPLICA IDENTITY FULL;`,
    }),
  ),
  foreign_table: error(
    "Foreign tables",
    "Detach it, or name the local tables one by one in the configuration.",
    ({ table }: OfTable) => ({ problem: `${table} is a foreign table, whose rows cannot be locked or counted here.` }),
  ),
  compressed_chunks: error(
    "Compressed TimescaleDB chunks",
    "Remove old chunks with TimescaleDB's drop_chunks, or decompress them with decompress_chunk.",
    ({ table }: OfTable) => ({
      problem: `${table} has compressed TimescaleDB chunks, whose rows cannot be deleted in batches.`,
    }),
  ),
  citus_table: error(
    "Citus tables",
    "Delete its rows with plain SQL, or make it a local table with undistribute_table.",
    ({ table }: OfTable) => ({
      problem: `${table} is a Citus table, whose rows lie in shards where a batch can neither find nor count them.`,
    }),
  ),
  track_counts_off: error(
    "track_counts is off",
    "SET track_counts = on for the server, this database and this role.",
    () => ({ problem: "track_counts is off, so the rows that a batch changes cannot be counted or bounded." }),
  ),
  replica_session: error(
    "A session that enforces no foreign key",
    "Set session_replication_role to origin for the role.",
    ({ role }: { role: string }) => ({
      problem: `This session has session_replication_role = replica, under which the server enforces no foreign key, and ${role} may not change that.`,
      remedy: `Take it out of the connection's options, or: ALTER ROLE ${role} SET session_replication_role = origin;`,
    }),
  ),
  fast_cascade_denied: error(
    "A role that may not use fastCascade",
    "Turn fastCascade off, or grant SET on session_replication_role.",
    ({ role, canGrant }: { role: string; canGrant: boolean }) => ({
      problem: `fastCascade sets session_replication_role, which ${role} may not.`,
      remedy: canGrant
        ? `Turn fastCascade off, or: ${replicaRoleGrant(role)}`
        : "Turn fastCascade off: before PostgreSQL 15 it takes a superuser.",
    }),
  ),
  fast_cascade_held_back: warning(
    "Tables that fastCascade leaves to the server",
    "The result is the same. Remove that cause to get the speed back.",
    (
      facts: { tables: string } & ({ cause: string } | { obstacles: string[]; queries: number; statements?: string[] }),
    ) =>
      "cause" in facts
        ? {
            problem: `A batch went through only without fastCascade (${facts.cause}), so batches on ${facts.tables} do without it for the rest of this slice.`,
          }
        : {
            problem: `fastCascade leaves ${facts.tables} to the server, because of ${facts.obstacles.join(", ")}: each row costs ${facts.queries} queries.`,
            remedy: facts.statements
              ? `${facts.statements.join(" ")} If this database subscribes to that table, a row trigger then fires for replicated DELETEs too.`
              : "Only AFTER triggers that are ENABLE ALWAYS can fire on the fast path.",
          },
  ),
};
