import { sql } from "./drizzle.ts";
import type { Store } from "./store.ts";
import type { StoredError } from "./types.ts";

/** A drain or a policy whose rows are not gone as they should be, or whose hook has not returned. */
export interface Failure {
  readonly drainId?: string;
  readonly policy?: string;
  /** `retrying` work has not ended: its last slice or hook call threw, and a worker will try again. */
  readonly status: "refused" | "failed" | "retrying";
  readonly error: StoredError;
}

const MOST_FAILURES = 1_000;

/** The queue's work that has ended badly since `time`, and all that waits for a retry and is not paused by itself. */
export async function failuresSince(store: Store, time: Date): Promise<Failure[]> {
  const endedBadly = sql`finished_at >= ${time.toISOString()} AND status IN ('refused', 'failed') AND foreground IS NULL`;
  const { rows } = await store.execute<{ failure: Failure }>(sql`
    WITH retrying (drain_id, run_id, waiting) AS (
      SELECT id, NULL::bigint, waiting FROM pgdrain.drains WHERE failures > 0 AND status IN ('queued', 'running')
      UNION ALL SELECT NULL, id, waiting FROM pgdrain.runs WHERE failures > 0 AND finished_at IS NULL
      UNION ALL SELECT NULL, run_id, waiting FROM pgdrain.tasks WHERE failures > 0
      UNION ALL SELECT drain_id, run_id, waiting FROM pgdrain.deliveries WHERE failures > 0
    ), found (drain_id, policy, status, error) AS (
      SELECT id, NULL, status, error FROM pgdrain.drains WHERE ${endedBadly}
      UNION ALL SELECT NULL, policy, status, error FROM pgdrain.runs WHERE ${endedBadly}
      UNION ALL SELECT drain_id, (SELECT policy FROM pgdrain.runs WHERE id = run_id), 'retrying',
                       jsonb_build_object('code', 'retry', 'message', waiting ->> 'detail')
                FROM retrying WHERE waiting ->> 'reason' = 'retry'
    )
    SELECT DISTINCT ON (drain_id, policy)
           json_strip_nulls(json_build_object('drainId', drain_id::text, 'policy', policy, 'status', status, 'error', error)) AS failure
    FROM found WHERE num_nonnulls(drain_id, policy) > 0 ORDER BY drain_id, policy, status LIMIT ${MOST_FAILURES}`);
  return rows.map(({ failure }) => failure);
}
