import { warning } from "./kind.ts";
import type { OfTable } from "./schema.ts";

/** What keeps a run's VACUUM from its job. */
export const VACUUM_FINDINGS = {
  old_snapshot: warning(
    "A session that keeps VACUUM from freeing rows",
    "End that session.",
    ({ holders }: { holders: string[] }) => ({
      problem: `VACUUM cannot remove the deleted rows yet: ${holders.join(", ")} holds the xmin horizon.`,
      remedy: "End it; the next run then vacuums first.",
    }),
  ),
  vacuum_refused: warning(
    "A VACUUM that the role may not run",
    "Run as the table's owner or with the MAINTAIN privilege, or set vacuum: false and leave it to autovacuum.",
    ({ table, cause }: OfTable & { cause: string }) => ({ problem: `VACUUM of ${table} did not run: ${cause}.` }),
  ),
  vacuum_skipped: warning(
    "A VACUUM that found its table locked",
    "Leave it to the next run or to autovacuum.",
    // The lock's holder may only be analyzing the table, or may have begun to vacuum it before the rows went.
    ({ table }: OfTable) => ({
      problem: `VACUUM of ${table} was skipped, since autovacuum or another session held a lock on it.`,
      remedy: "The next run vacuums it first, if dead rows have piled up.",
    }),
  ),
  vacuum_timeout: warning(
    "A VACUUM that timed out",
    "Lift the timeout for the role.",
    ({ table, cause, timeouts }: OfTable & { cause: string; timeouts: readonly string[] }) => ({
      problem: `VACUUM of ${table} did not finish: ${cause}. Behind a connection pooler, one session cannot turn its timeouts off.`,
      remedy: timeouts.map((name) => `ALTER ROLE CURRENT_USER SET ${name} = 0;`).join(" "),
    }),
  ),
  vacuum_unthrottled: warning(
    "A VACUUM that could not be throttled",
    "Set vacuum_cost_delay for the role.",
    ({ costDelayMs }: { costDelayMs: number }) => ({
      problem: "Behind a connection pooler, VACUUM cannot be slowed down for one session.",
      remedy: `ALTER ROLE CURRENT_USER SET vacuum_cost_delay = ${costDelayMs};`,
    }),
  ),
};
