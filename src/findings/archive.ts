import { error, warning } from "./kind.ts";

export const ARCHIVE_FINDINGS = {
  key_taken: error("Keys that other rows have taken", "Delete or change those rows."),
  parent_gone: error("Referenced rows that have gone", "Put those back first."),
  table_gone: error("Tables that no longer exist", "Create the table again, or give it its old name."),
  column_gone: error("Columns that no longer exist", "Add the column again, or give it its old name."),
  column_added: error("New NOT NULL columns without a default", "Give the column a default."),
  type_changed: error("Columns whose type has changed", "Give the column its old type."),
  check_fails: error("Constraints that archived rows break", "Drop that constraint."),
  partition_gone: error("Rows that no partition takes", "Create that partition again."),
  insert_trigger: error("INSERT triggers that are not accepted", "Disable each one, or name it in allowTriggers."),
  insert_rule: error("Rules that rewrite an INSERT", "Disable the rule."),
  missing_privilege: error("Missing privileges for a restore", "Grant them, or use another role."),
  deleted_again: error("Work that would delete restored rows again", "Cancel the drain, or pause the policy."),
  newer_archive: error("An archive from a newer version", "Upgrade."),
  not_rehearsed: warning("A trigger that rejects a restore's rehearsal", "If it rejects the restore too, disable it."),
  not_verified: warning("Places that verify did not search", "Search them yourself, or use a role that may."),
};
