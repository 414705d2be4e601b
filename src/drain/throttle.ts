import type { Config } from "../config/schema.ts";
import type { Database } from "../db/database.ts";
import type { Finding } from "../errors.ts";
import { Rate } from "../throttle/rate.ts";
import { readReplicas } from "../throttle/replicas.ts";
import { untilWindow } from "../throttle/window.ts";
import type { Wait } from "./types.ts";

type Settings = Config["throttle"];

const LAG_CHECK_MS = 1_000;
const SOONEST_LAG_CHECK_MS = 50;

const LAG_HIDDEN: Finding = {
  code: "replica_lag_hidden",
  severity: "warning",
  problem: "This role cannot see how far the replicas lag, so nothing slows down for them.",
  remedy: 'GRANT pg_read_all_stats TO the role, or set "throttle": { "replicaLag": false }.',
};

/** What makes the slices of one process wait between batches. */
export class Throttle {
  readonly #db: Database;
  readonly #settings: Settings;
  readonly #rate: Rate | undefined;
  #lag: { validUntil: number; wait?: Wait } = { validUntil: 0 };
  /** Set while the role cannot see the lag of some replica. */
  warning: Finding | undefined;

  constructor(db: Database, settings: Settings) {
    this.#db = db;
    this.#settings = settings;
    this.#rate = settings.rowsPerSecond ? new Rate(db, settings.rowsPerSecond) : undefined;
  }

  /** The rate in force. */
  get rowsPerSecond(): number | undefined {
    return this.#settings.rowsPerSecond;
  }

  spend(rows: number, startedAt: number): void {
    this.#rate?.spend(rows, startedAt);
  }

  /** Why the next batch must not start yet. */
  async check(): Promise<Wait | undefined> {
    // This comes first so that `warning` is set at any time of day.
    if (performance.now() >= this.#lag.validUntil) {
      const askedAt = performance.now();
      const wait = await this.#checkReplicas();
      this.#lag = { wait, validUntil: askedAt + (wait?.retryInMs ?? LAG_CHECK_MS) };
    }
    const { window, rowsPerSecond } = this.#settings;
    const closedFor = window ? untilWindow(window, new Date()) : 0;
    if (window && closedFor > 0) {
      // Asking again every minute keeps the opening right when the clocks change.
      const detail = `outside the window from ${window.from} to ${window.to} ${window.timezone}`;
      return { reason: "window", detail, retryInMs: Math.min(closedFor, 60_000) };
    }
    if (this.#lag.wait) return this.#lag.wait;
    const owedMs = this.#rate?.owedMs;
    if (!owedMs) return undefined;
    return { reason: "rate", detail: `held to ${rowsPerSecond} rows a second`, retryInMs: owedMs };
  }

  async #checkReplicas(): Promise<Wait | undefined> {
    const { replicaLag, ignoreReplicas, logicalReplicas } = this.#settings;
    if (replicaLag === false) return undefined;
    const replicas = (await readReplicas(this.#db)).filter(
      ({ name, isLogical }) => !ignoreReplicas.includes(name) && (logicalReplicas || !isLogical),
    );
    this.warning = replicas.some(({ isHidden }) => isHidden) ? LAG_HIDDEN : undefined;
    const late = replicas.find(({ lagMs }) => lagMs > replicaLag);
    if (!late) return undefined;
    const lag = Number.isFinite(late.lagMs) ? `${Math.ceil(late.lagMs / 1000)} s behind` : "still catching up";
    // A healthy replica that only seems late, after a quiet spell, shows that within moments.
    const retryInMs = Math.min(LAG_CHECK_MS, Math.max(SOONEST_LAG_CHECK_MS, late.watchedMs));
    return { reason: "replica_lag", detail: `replica "${late.name}" is ${lag}`, retryInMs };
  }
}
