import { error, warning } from "./kind.ts";
import type { OfTable } from "./schema.ts";

const UNGUARDED = {
  always: ["so a queued request is refused if its row is written before it has gone", ""],
  delayed: ["which would be deleted after a delay", ", or leave out the delay"],
  written: ["and its row is not as it was requested", ", and retry. Or check the row, and request it again"],
};

/** What `migrate`, `doctor` and a worker find in the queue and the throttle. */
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
  needs_guard: error(
    "A key that can pass to a new row",
    "Give the parent a where.",
    ({
      table,
      parent,
      columns,
      when,
    }: OfTable & { parent: string; columns: string[]; when: keyof typeof UNGUARDED }) => ({
      problem: `The key (${columns.join(", ")}) of ${table} can pass to a new row, ${UNGUARDED[when][0]}.`,
      remedy: `Give parents.${parent} a where that holds only for rows marked for deletion${UNGUARDED[when][1]}.`,
    }),
  ),
  published: error(
    "Publications that would carry our tables",
    "Narrow them, or use --allow-publication.",
    ({ name }: { name: string }) => ({
      problem: `Publication ${name} takes in the tables of pgdrain and pgdrain_boss, and would stop each subscriber that lacks them.`,
      remedy: `Publish only your own tables or schemas. Or migrate each subscriber first, and then this database with --allow-publication ${name} (allowPublications).`,
    }),
  ),
  replica_lag_hidden: warning(
    "Replica lag that the role cannot see",
    'GRANT pg_read_all_stats TO the role, or set "throttle": { "replicaLag": false }.',
    () => ({ problem: "This role cannot see how far the replicas lag, so nothing slows down for them." }),
  ),
  throttle_query_failed: error(
    "A throttle query that fails",
    "Make it one SELECT that gives a boolean within 2 s, and grant this role what it reads.",
    ({ name, cause }: { name: string; cause: string }) => ({
      problem: `throttle.queries.${name} fails, and all work waits while it does: ${cause}.`,
    }),
  ),
};
