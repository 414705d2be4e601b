import { setTimeout as sleep } from "node:timers/promises";
import type { Pool } from "pg";
import type { Connection } from "../db/connection.ts";
import { raw } from "../db/sql.ts";
import { hidesLock, type Wait } from "../throttle/wait.ts";
import { pause } from "../timers.ts";
import type { Observer } from "./types.ts";

const FIRST_BACKOFF_MS = 25;
const LONGEST_BACKOFF_MS = 2_000;
/** A shorter wait is everyday contention, and not worth a report. */
const REPORT_AFTER_MS = 1_000;
const BLOCKER_POLL_MS = 15;

async function blockerOf(pool: Pool, backendPid: number): Promise<number | null> {
  return (await pool.query("SELECT (pg_blocking_pids($1))[1] AS pid", [backendPid])).rows[0].pid;
}

/** Waits on a slice's behalf, and tells the observer why. */
export class Backoff {
  /** What the observer was last told. */
  reported: Wait | undefined;
  readonly #observer: Observer;
  readonly #signal: AbortSignal | undefined;
  #since: number | undefined;
  #backoffs = 0;
  #blockingPid: number | undefined;

  constructor(observer: Observer, signal: AbortSignal | undefined) {
    this.#observer = observer;
    this.#signal = signal;
  }

  async wait(wait: Wait, atMostMs: number): Promise<void> {
    this.#since ??= performance.now();
    const isNews =
      wait.reason !== this.reported?.reason ||
      wait.blockingPid !== this.reported.blockingPid ||
      (wait.reason === "query" && wait.detail !== this.reported.detail);
    const isLong = performance.now() + wait.retryInMs - this.#since >= REPORT_AFTER_MS;
    if (isNews && isLong && !hidesLock(wait, this.reported)) await this.#report(wait);
    await pause(Math.min(wait.retryInMs, atMostMs), this.#signal);
  }

  /** Waits longer each time, with jitter, so that two drains that block each other fall out of step. */
  after(reason: "lock" | "connection", atMostMs: number): Promise<void> {
    const retryInMs =
      Math.min(LONGEST_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** this.#backoffs++) * (0.5 + Math.random() / 2);
    if (reason === "connection")
      return this.wait({ reason, detail: "the database cannot be reached", retryInMs }, atMostMs);
    const holder = this.#blockingPid ? `the session with pid ${this.#blockingPid}` : "another session";
    return this.wait({ reason, detail: `${holder} holds a lock`, blockingPid: this.#blockingPid, retryInMs }, atMostMs);
  }

  async end(): Promise<void> {
    this.#since = undefined;
    this.#backoffs = 0;
    this.#blockingPid = undefined;
    if (this.reported) await this.#report(undefined);
  }

  /** The server names a blocker only while the wait lasts, so a stalled slice watches its next try from outside. */
  async watchForBlocker(tx: Connection, pool: Pool | undefined): Promise<void> {
    if (!pool || this.#backoffs <= 1) return;
    const backendPid = Number(await tx.value(raw("SELECT pg_backend_pid()")));
    const watch = async (): Promise<void> => {
      while (await sleep(BLOCKER_POLL_MS).then(() => tx.inTransaction))
        this.#blockingPid = (await blockerOf(pool, backendPid).catch(() => undefined)) ?? this.#blockingPid;
    };
    void watch();
  }

  /** For work that goes on without changing a row. A wait that has been reported says more. */
  async noteStall(detail: string): Promise<void> {
    const isNews = !this.reported || (this.reported.reason === "stalled" && this.reported.detail !== detail);
    if (isNews) await this.#report({ reason: "stalled", detail, retryInMs: 0 });
  }

  async #report(wait: Wait | undefined): Promise<void> {
    this.reported = wait;
    await this.#observer.onWait?.(wait);
  }
}
