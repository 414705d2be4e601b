import type { Config } from "../config/schema.ts";
import type { Database } from "../db/database.ts";
import { raw } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import type { Wait } from "./types.ts";

type Settings = Config["throttle"];

const LAG_CHECK_MS = 1_000;
const MINUTES_A_DAY = 24 * 60;

// A standby that has caught up keeps its last lag for a while, and a WAL archiver replays nothing.
const REPLICAS = raw(`
  SELECT application_name, state IS NULL,
         CASE WHEN replay_lsn < pg_current_wal_flush_lsn() THEN extract(epoch FROM replay_lag) * 1000 END
  FROM pg_stat_replication WHERE NOT pg_is_in_recovery()`);

const LAG_HIDDEN: Finding = {
  code: "replica_lag_hidden",
  severity: "warning",
  problem: "This role cannot see how far the replicas lag, so nothing slows down for them.",
  remedy: 'GRANT pg_read_all_stats TO the role, or set "throttle": { "replicaLag": false }.',
};

/** Milliseconds until a daily window opens; 0 while it is open. */
export function untilWindow({ from, to, timezone }: NonNullable<Settings["window"]>, now: Date): number {
  const minutes = (time: string): number => time.split(":").reduce((sum, part) => sum * 60 + Number(part), 0);
  const clock = now.toLocaleTimeString("en-GB", { timeZone: timezone, timeStyle: "short" });
  const sinceOpening = (time: string): number => (minutes(time) - minutes(from) + MINUTES_A_DAY) % MINUTES_A_DAY;
  if (sinceOpening(clock) < sinceOpening(to)) return 0;
  return (MINUTES_A_DAY - sinceOpening(clock)) * 60_000 - (now.getTime() % 60_000);
}

/** The brakes that all slices of one process share. */
export class Throttle {
  readonly #db: Database;
  readonly #settings: Settings;
  #rateFreeAt = Number.NEGATIVE_INFINITY;
  #lag: { checkedAt: number; wait?: Wait } = { checkedAt: Number.NEGATIVE_INFINITY };
  /** Set while the role cannot see the lag of some replica. */
  warning: Finding | undefined;

  constructor(db: Database, settings: Settings) {
    this.#db = db;
    this.#settings = settings;
  }

  spend(rows: number, startedAt: number): void {
    const { rowsPerSecond } = this.#settings;
    if (rowsPerSecond) this.#rateFreeAt = Math.max(this.#rateFreeAt, startedAt) + (1000 * rows) / rowsPerSecond;
  }

  /** Why the next batch must not start yet. */
  async check(): Promise<Wait | undefined> {
    // This comes first so that `warning` is set at any time of day.
    if (performance.now() - this.#lag.checkedAt >= LAG_CHECK_MS) {
      this.#lag = { wait: await this.#checkReplicas(), checkedAt: performance.now() };
    }
    const { window, rowsPerSecond } = this.#settings;
    const closedFor = window ? untilWindow(window, new Date()) : 0;
    if (window && closedFor > 0) {
      // Asking again every minute keeps the opening right when the clocks change.
      const detail = `outside the window from ${window.from} to ${window.to} ${window.timezone}`;
      return { reason: "window", detail, retryInMs: Math.min(closedFor, 60_000) };
    }
    if (this.#lag.wait) return this.#lag.wait;
    const owed = this.#rateFreeAt - performance.now();
    if (owed <= 0) return undefined;
    return { reason: "rate", detail: `held to ${rowsPerSecond} rows a second`, retryInMs: owed };
  }

  async #checkReplicas(): Promise<Wait | undefined> {
    const { replicaLag, ignoreReplicas } = this.#settings;
    if (replicaLag === false) return undefined;
    const all = await this.#db.withConnection((connection) =>
      connection.rows<[string, string, string | null]>(REPLICAS),
    );
    const replicas = all.filter(([name]) => !ignoreReplicas.includes(name));
    this.warning = replicas.some(([, isHidden]) => isHidden === "t") ? LAG_HIDDEN : undefined;
    const [name, , lag] = replicas.find(([, , milliseconds]) => Number(milliseconds) > replicaLag) ?? [];
    if (name === undefined) return undefined;
    const detail = `replica "${name}" is ${Math.ceil(Number(lag) / 1000)} s behind`;
    return { reason: "replica_lag", detail, retryInMs: LAG_CHECK_MS };
  }
}
