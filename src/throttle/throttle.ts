import pLimit from "p-limit";
import type { Client } from "pg";
import type { Config } from "../config/schema.ts";
import type { Database } from "../db/database.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { askQueries } from "./queries.ts";
import { charged, type Debt, msUntilPaid, NO_DEBT, type RateLedger, type Share } from "./rate.ts";
import { type Replica, readReplicas } from "./replicas.ts";
import type { Wait } from "./wait.ts";
import { untilWindow } from "./window.ts";

const CHECK_EVERY_MS = 1_000;
const SOONEST_LAG_CHECK_MS = 50;

/** By database and rate: a configured rate holds for a process, across all of its calls, pools and clients. */
const debts = new Map<string, Debt>();

/** What makes the slices of one process wait between batches. */
export class Throttle {
  /** Set while the role cannot see the lag of some replica. */
  warning: Finding | undefined;
  readonly #db: Database;
  readonly #settings: Config["throttle"];
  readonly #debtKey: string;
  readonly #inTurn = pLimit(1);
  #ledger: RateLedger | undefined;
  /** The rate that is set in the database, as it was last read. */
  #live: Awaited<ReturnType<RateLedger>>;
  #liveReadAt = Number.NEGATIVE_INFINITY;
  readonly #uncharged: { rows: number; startedAt: number; share: Share }[] = [];
  #load: { validUntil: number; wait?: Wait } = { validUntil: 0 };

  constructor(db: Database, settings: Config["throttle"]) {
    const { host, port, database } = db.pool?.options ?? (db.source as Client);
    this.#debtKey = JSON.stringify([db.pool?.options.connectionString, host, port, database, settings.rowsPerSecond]);
    this.#db = db;
    this.#settings = settings;
    for (const [key, { paidAt }] of debts) if (key !== this.#debtKey && paidAt < performance.now()) debts.delete(key);
  }

  /** From now on a rate that is set in the database takes the place of the configured one. */
  heed(ledger: RateLedger): void {
    this.#ledger ??= ledger;
  }

  /** The rate in force. */
  get rowsPerSecond(): number | undefined {
    return this.#live?.rowsPerSecond ?? this.#settings.rowsPerSecond;
  }

  get #debt(): Debt {
    return this.#live ?? debts.get(this.#debtKey) ?? NO_DEBT;
  }

  spend(rows: number, startedAt: number, share: Share = "drains"): void {
    if (rows === 0 || !this.rowsPerSecond) return;
    if (this.#live) this.#uncharged.push({ rows, startedAt, share });
    else debts.set(this.#debtKey, charged(this.#debt, share, (1000 * rows) / this.rowsPerSecond, startedAt));
  }

  /** Tells other processes of the last batches, where no `check` follows. The work is done, so this never fails it. */
  async settle(): Promise<void> {
    await this.#charge(Number.POSITIVE_INFINITY).catch(() => {});
  }

  /** Why the next batch must not start yet. */
  async check(share: Share = "drains"): Promise<Wait | undefined> {
    // This comes first so that `warning` is set at any time of day.
    if (performance.now() >= this.#load.validUntil) {
      const askedAt = performance.now();
      const wait = (await this.#checkReplicas()) ?? (await this.#checkQueries());
      this.#load = { wait, validUntil: askedAt + (wait?.retryInMs ?? CHECK_EVERY_MS) };
    }
    await this.#charge(CHECK_EVERY_MS);
    return this.#checkWindow() ?? this.#load.wait ?? this.#checkRate(share);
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

  /** Charges what has been spent to the rate in the database. With nothing to charge, a reading lasts for `maxAgeMs`. */
  #charge(maxAgeMs: number): Promise<void> {
    return this.#inTurn(async () => {
      const [batches, now] = [[...this.#uncharged], performance.now()];
      if (!this.#ledger || (batches.length === 0 && now - this.#liveReadAt <= maxAgeMs)) return;
      const rows = { drains: 0, retention: 0 };
      for (const batch of batches) rows[batch.share] += batch.rows;
      this.#live = await this.#ledger(rows, now - (batches[0]?.startedAt ?? now));
      this.#liveReadAt = now;
      this.#uncharged.splice(0, batches.length);
    });
  }

  #checkWindow(): Wait | undefined {
    const { window } = this.#settings;
    const closedFor = window ? untilWindow(window, new Date()) : 0;
    if (!window || closedFor === 0) return undefined;
    // Asking again every minute keeps the opening right when the clocks change.
    const detail = `outside the window from ${window.from} to ${window.to} ${window.timezone}`;
    return { reason: "window", detail, retryInMs: Math.min(closedFor, 60_000) };
  }

  #checkRate(share: Share): Wait | undefined {
    const owedMs = msUntilPaid(this.#debt, share, performance.now());
    if (owedMs === 0) return undefined;
    const detail = `held to ${this.rowsPerSecond} rows a second${this.#live ? " by pg-drain throttle" : ""}`;
    return { reason: "rate", detail, retryInMs: this.#ledger ? Math.min(owedMs, CHECK_EVERY_MS) : owedMs };
  }

  async #checkQueries(): Promise<Wait | undefined> {
    const details = (await askQueries(this.#db, this.#settings.queries)).map(
      ({ name, failure }) => `throttle query "${name}" ${failure ? `fails: ${failure}` : "gives true"}`,
    );
    return details.length > 0 ? { reason: "query", detail: details.join("; "), retryInMs: CHECK_EVERY_MS } : undefined;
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
    const retryInMs = Math.min(CHECK_EVERY_MS, Math.max(SOONEST_LAG_CHECK_MS, late.watchedMs));
    return { reason: "replica_lag", detail: `replica "${late.name}" is ${lag}`, retryInMs };
  }
}
