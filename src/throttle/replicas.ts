import type { Database } from "../db/database.ts";
import { isRejection } from "../db/errors.ts";
import { catalog, raw, type Sql } from "../db/sql.ts";
import { WalHistory } from "./wal-history.ts";

export interface Replica {
  readonly name: string;
  readonly isLogical: boolean;
  /** This role may not see its position, and so its lag is 0. */
  readonly isHidden: boolean;
  /** Infinite for one that is behind since a time that nothing tells. */
  readonly lagMs: number;
  /** The part of the lag that this process has watched. */
  readonly watchedMs: number;
}

// A WAL archiver or a backup replays nothing, and so has no position. Many logical consumers only confirm.
// replay_lag stands still from a replica's last reply on, and during catch-up it counts from the connection's start.
const positionsQuery = (primaryLsn: string): Sql => catalog`
  SELECT ${raw(primaryLsn)} - '0/0', application_name, slot_name IS NOT NULL, state IS NULL,
         coalesce(replay_lsn, confirmed_flush_lsn) - '0/0',
         CASE state WHEN 'streaming' THEN 1000 * extract(epoch FROM
           coalesce(replay_lag, flush_lag, '0') + (greatest(now(), reply_time) - reply_time)) END
  FROM pg_stat_replication LEFT JOIN pg_replication_slots ON active_pid = pid AND slot_type = 'logical'
  WHERE NOT pg_is_in_recovery()`;

/** With no replica the function is not called. */
const BY_FLUSHED_WAL = positionsQuery("pg_current_wal_flush_lsn()");
/** For a server that rejects that function, as Aurora does: the most that it has sent to any replica. */
const BY_SENT_WAL = positionsQuery("coalesce(max(sent_lsn) OVER (), '0/0')");

type Position = [
  primaryLsn: string,
  name: string,
  isLogical: string,
  isHidden: string,
  lsn: string | null,
  reportedMs: string | null,
];

const histories = new WeakMap<object, WalHistory>();
const withoutWalFunctions = new WeakSet<object>();

async function readPositions(db: Database, via: Database): Promise<Position[]> {
  const query = withoutWalFunctions.has(db.source) ? BY_SENT_WAL : BY_FLUSHED_WAL;
  try {
    return await via.withConnection((connection) => connection.rows<Position>(query));
  } catch (error) {
    if (query === BY_SENT_WAL || !isRejection(error)) throw error;
    withoutWalFunctions.add(db.source);
    return readPositions(db, via);
  }
}

/**
 * Measures each replica's LSN against where the primary stood at earlier calls. That bounds its lag from both sides,
 * whatever it reports. The server's figure only places it between the bounds, which are wide at the first call.
 */
export async function readReplicas(db: Database, via: Database = db): Promise<Replica[]> {
  const positions = await readPositions(db, via);
  const now = performance.now();
  const history = histories.get(db.source) ?? new WalHistory();
  histories.set(db.source, history);
  if (positions[0]) history.add(BigInt(positions[0][0]), now);

  return positions.map(([primaryLsn, name, isLogical, isHidden, lsn, reportedMs]) => {
    const position = isHidden === "t" || lsn === null ? primaryLsn : lsn;
    const { atLeastMs, atMostMs } = history.lagAt(BigInt(position), now);
    const lagMs = Math.max(atLeastMs, Math.min(atMostMs, Number(reportedMs ?? Number.POSITIVE_INFINITY)));
    return { name, isLogical: isLogical === "t", isHidden: isHidden === "t", lagMs, watchedMs: atLeastMs };
  });
}
