import { roughSize } from "./bytes.ts";
import { warning } from "./kind.ts";
import type { OfTable } from "./schema.ts";

export interface Shrinkage extends OfTable {
  readonly share: number;
  readonly bytes: number;
  readonly bytesAfter: number;
  readonly walBytes: number;
}

/** What keeps a run's VACUUM from its job, and what no VACUUM does. */
export const VACUUM_FINDINGS = {
  space_not_returned: warning(
    "A table that loses most of its rows and keeps its size",
    "To get the space back, run pg_repack or VACUUM FULL afterwards, or copy out the rows that stay instead.",
    ({ table, share, bytes, bytesAfter, walBytes }: Shrinkage) => {
      const after = roughSize(bytesAfter);
      const repack = `After pg_repack or VACUUM FULL it would take about ${after}, and either needs that much free disk.`;
      const copy = ` If writes can pause, copying the rows that stay to a new table is the better method: about ${after} of WAL in place of ${roughSize(walBytes)}, and the space comes back at once. A copy runs no cascade, trigger, hook or archive, and foreign keys to the table must be made again.`;
      return {
        problem: `About ${Math.round(100 * share)}% of ${table} would go, but its files will not shrink from ${roughSize(bytes)}.`,
        remedy: repack + (bytesAfter < walBytes ? copy : ""),
      };
    },
  ),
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
