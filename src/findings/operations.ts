import { error, warning } from "./kind.ts";

export const RETENTION_FINDINGS = {
  implausible_unit: error("Times that do not fit their unit", "Check column and columnUnit."),
  implausible_reference: error("An orphans entry whose values rarely match", "Check its from and to."),
  malformed_reference: warning("References that cannot be keys", "Correct their spelling to have them swept."),
  too_many_rows: error("A run past maxRows", "Check the policy with --dry-run, and raise maxRows if it is right."),
  cascade_takes_unexpired: warning(
    "A cascade that takes rows before they expire",
    "To keep them, make their foreign key SET NULL.",
  ),
  children_not_first: warning("childrenFirst that cannot apply", "Remove the cause, or childrenFirst."),
  list_full: warning("More expired rows than one run lists", "Run it again for the rest."),
  listing_timed_out: error("A listing that times out", "Index what the policy looks up."),
  rows_not_counted: warning("Leftover rows that were not counted", "Index what the policy looks up."),
  could_drop_partitions: warning("Partitions that could be dropped whole", "Set dropPartitions."),
  partition_not_dropped: warning("Expired partitions that were not dropped", "Remove the cause that it names."),
  partition_detached: warning("Partitions that are detached and not dropped", "Drop it, or attach it again."),
  old_snapshot: warning("A session that keeps VACUUM from freeing rows", "End that session."),
  vacuum_refused: warning("A VACUUM that the role may not run", "Grant MAINTAIN, or run as the table's owner."),
  vacuum_skipped: warning("A VACUUM that found its table locked", "Leave it to the next run or to autovacuum."),
  vacuum_timeout: warning("A VACUUM that timed out", "Lift the timeout for the role."),
  vacuum_unthrottled: warning("A VACUUM that could not be throttled", "Set vacuum_cost_delay for the role."),
};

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

export const WORKER_FINDINGS = {
  no_queue: warning("A queue that cannot be used", "Run migrate, or grant access.", (facts: { isClosed: boolean }) => ({
    problem: "The queue's tables are missing, out of date or closed to this role.",
    remedy: facts.isClosed ? "Apply what doctor --grants prints." : "Run: pg-drain migrate",
  })),
  no_schedule: warning(
    "Schedules that no worker has registered",
    "Start a worker with this configuration.",
    ({ policy }: { policy: string }) => ({
      problem: `Policy ${policy} has a schedule here and none in the database, so nothing starts it.`,
    }),
  ),
  needs_guard: error("A delay on a key that can be reused", "Give the parent a where."),
  published: error("Publications that would carry our tables", "Narrow them, or use --allow-publication."),
  replica_lag_hidden: warning("Replica lag that the role cannot see", "Grant pg_read_all_stats."),
  throttle_query_failed: error("Throttle queries that fail", "Mend the query: work waits while it fails."),
};
