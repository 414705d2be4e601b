import type { Config } from "../config/schema.ts";
import type { Database } from "../db/database.ts";
import { currentLabel } from "../db/label.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { askQueries } from "./queries.ts";
import { Rate } from "./rate.ts";
import { type Replica, readReplicas } from "./replicas.ts";
import { RATE_CHECK_MS, type RateLedger, SharedRate } from "./shared-rate.ts";
import type { Wait } from "./wait.ts";
import { untilWindow } from "./window.ts";

type Settings = Config["throttle"];

const LOAD_CHECK_MS = 1_000;
const SOONEST_LAG_CHECK_MS = 50;

/** Each policy has a share of the rate, and all other work has one together. */
function currentShare(): unknown {
  return currentLabel()?.policy;
}

/** What makes the slices of one process wait between batches. */
export class Throttle {
  readonly #db: Database;
  readonly #settings: Settings;
  readonly #rate: Rate | undefined;
  readonly #batchSize: number;
  #shared: SharedRate | undefined;
  #load: { validUntil: number; wait?: Wait } = { validUntil: 0 };
  /** Set while the role cannot see the lag of some replica. */
  warning: Finding | undefined;

  constructor(db: Database, settings: Settings, batchSize = Number.POSITIVE_INFINITY) {
    this.#batchSize = batchSize;
    this.#db = db;
    this.#settings = settings;
    this.#rate = settings.rowsPerSecond ? new Rate(db, settings.rowsPerSecond) : undefined;
  }

  /** From now on a rate that is set in the database takes the place of the configured one. */
  heed(ledger: RateLedger): void {
    this.#shared ??= new SharedRate(ledger);
  }

  /** The rate in force. */
  get rowsPerSecond(): number | undefined {
    return this.#shared?.rowsPerSecond ?? this.#settings.rowsPerSecond;
  }

  get #rateInForce(): Rate | SharedRate | undefined {
    return this.#shared?.rowsPerSecond ? this.#shared : this.#rate;
  }

  spend(rows: number, startedAt: number): void {
    this.#rateInForce?.spend(rows, startedAt);
    this.#rateInForce?.turns.spend(currentShare(), rows);
  }

  /** Tells other processes of the last batches, where no `check` follows. The work is done, so this never fails it. */
  async settle(): Promise<void> {
    await this.#shared?.sync(false).catch(() => {});
  }

  /** Why the next batch must not start yet. */
  async check(): Promise<Wait | undefined> {
    // This comes first so that `warning` is set at any time of day.
    if (performance.now() >= this.#load.validUntil) {
      const askedAt = performance.now();
      const wait = (await this.#checkReplicas()) ?? (await this.#checkQueries());
      this.#load = { wait, validUntil: askedAt + (wait?.retryInMs ?? LOAD_CHECK_MS) };
    }
    await this.#shared?.sync(true);
    return this.#checkWindow() ?? this.#load.wait ?? this.#checkRate();
  }

  /** The replicas whose lag counts. `via` is the connection to ask on. */
  async replicas(via: Database = this.#db): Promise<Replica[]> {
    const { ignoreReplicas, logicalReplicas } = this.#settings;
    return (await readReplicas(this.#db, via)).filter(
      ({ name, isLogical }) => !ignoreReplicas.includes(name) && (logicalReplicas || !isLogical),
    );
  }

  /** What is wrong with the settings on this database. */
  async findings(): Promise<Finding[]> {
    await this.#checkReplicas();
    const errors = (await askQueries(this.#db, this.#settings.queries)).flatMap(({ name, failure }) =>
      failure ? finding("throttle_query_failed", { name, cause: failure }) : [],
    );
    return this.warning ? [this.warning, ...errors] : errors;
  }

  #checkWindow(): Wait | undefined {
    const { window } = this.#settings;
    const closedFor = window ? untilWindow(window, new Date()) : 0;
    if (!window || closedFor === 0) return undefined;
    // Asking again every minute keeps the opening right when the clocks change.
    const detail = `outside the window from ${window.from} to ${window.to} ${window.timezone}`;
    return { reason: "window", detail, retryInMs: Math.min(closedFor, 60_000) };
  }

  #checkRate(): Wait | undefined {
    const rate = this.#rateInForce;
    const rowsPerTurn = Math.min(this.rowsPerSecond ?? 0, this.#batchSize);
    const owedMs = rate?.turns.msUntilTurn(currentShare(), rowsPerTurn, rate.owedMs);
    if (!owedMs) return undefined;
    const detail = `held to ${this.rowsPerSecond} rows a second${this.#shared?.rowsPerSecond ? " by pg-drain throttle" : ""}`;
    return { reason: "rate", detail, retryInMs: this.#shared ? Math.min(owedMs, RATE_CHECK_MS) : owedMs };
  }

  async #checkQueries(): Promise<Wait | undefined> {
    const details = (await askQueries(this.#db, this.#settings.queries)).map(
      ({ name, failure }) => `throttle query "${name}" ${failure ? `fails: ${failure}` : "gives true"}`,
    );
    return details.length > 0 ? { reason: "query", detail: details.join("; "), retryInMs: LOAD_CHECK_MS } : undefined;
  }

  async #checkReplicas(): Promise<Wait | undefined> {
    const { replicaLag } = this.#settings;
    if (replicaLag === false) return undefined;
    const replicas = await this.replicas();
    this.warning = replicas.some(({ isHidden }) => isHidden) ? finding("replica_lag_hidden") : undefined;
    const late = replicas.find(({ lagMs }) => lagMs > replicaLag);
    if (!late) return undefined;
    const lag = Number.isFinite(late.lagMs) ? `${Math.ceil(late.lagMs / 1000)} s behind` : "still catching up";
    // A healthy replica that only seems late, after a quiet spell, shows that within moments.
    const retryInMs = Math.min(LOAD_CHECK_MS, Math.max(SOONEST_LAG_CHECK_MS, late.watchedMs));
    return { reason: "replica_lag", detail: `replica "${late.name}" is ${lag}`, retryInMs };
  }
}
