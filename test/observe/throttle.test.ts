import type { Pool } from "pg";
import { describe, expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { Database } from "../../src/db/database.ts";
import { type DrainOptions, drain } from "../../src/index.ts";
import { charged, msUntilPaid, NO_DEBT } from "../../src/throttle/rate.ts";
import { Throttle } from "../../src/throttle/throttle.ts";
import { untilWindow } from "../../src/throttle/window.ts";
import { createDatabase } from "../support/database.ts";
import { MAIL } from "./support.ts";

const ADA = { table: "mailboxes", key: "ada@example.com" };
const BOB = { table: "mailboxes", key: "bob@example.com" };
const MINUTE = 60_000;
const HOUR = 60 * MINUTE;

function windowIn(fromHours: number, toHours: number) {
  const clock = (hours: number) => new Date(Date.now() + hours * HOUR).toISOString().slice(11, 16);
  return { from: clock(fromHours), to: clock(toHours) };
}

/** Options that note what a drain reports, and end its slice at the first wait. */
function untilFirstWait() {
  const stop = new AbortController();
  const batches: number[] = [];
  const options: DrainOptions = {
    signal: stop.signal,
    observer: {
      afterCommit: ({ deletedByTable, updatedByTable }) =>
        batches.push(Object.values({ ...deletedByTable, ...updatedByTable }).reduce((sum, rows) => sum + rows, 0)),
      onWait: () => stop.abort(),
    },
  };
  return { options, batches };
}

describe("rows a second", () => {
  test("the batches of all slices run up one debt, and idle time earns no credit", async () => {
    const { pool } = await createDatabase();
    const throttle = new Throttle(new Database(pool), parseConfig({ throttle: { rowsPerSecond: 10 } }).throttle);
    throttle.spend(10, performance.now() - HOUR);
    expect(await throttle.check()).toBeUndefined();

    const startedAt = performance.now();
    throttle.spend(6_000, startedAt);
    throttle.spend(12_000, startedAt);
    const wait = await throttle.check();
    expect(wait).toMatchObject({ reason: "rate", detail: "held to 10 rows a second" });
    expect(wait?.retryInMs).toBeLessThanOrEqual(30 * MINUTE);
    expect(wait?.retryInMs).toBeGreaterThanOrEqual(30 * MINUTE - (performance.now() - startedAt));
  });

  test("a drain makes its batches no larger than a second's worth, and waits after each", async () => {
    const { pool } = await createDatabase(MAIL);
    const { options, batches } = untilFirstWait();
    const result = await drain(pool, ADA, { ...options, batchSize: 100, throttle: { rowsPerSecond: 0.01 } });

    expect(batches.filter((rows) => rows > 0)).toEqual([1]);
    expect(result).toMatchObject({
      status: "over_budget",
      waiting: { reason: "rate", retryInMs: expect.closeTo(100_000, -5) },
    });
  });

  test("a debt outlasts the call that ran it up, on any pool of that database", async () => {
    const [db, other] = [await createDatabase(MAIL), await createDatabase(MAIL)];
    const slowly = async (pool: Pool, parent = BOB) => {
      const { options } = untilFirstWait();
      return (await drain(pool, parent, { ...options, batchSize: 100, throttle: { rowsPerSecond: 0.01 } }))
        .deletedByTable;
    };
    expect(await slowly(db.pool, ADA)).toEqual({ "public.letters": 1 });
    expect(await slowly(db.pool)).toEqual({});
    expect(await slowly(db.openPool())).toEqual({});
    expect(await slowly(other.pool, ADA)).toEqual({ "public.letters": 1 });
  });

  test.for([
    ["small batches", 7, 100],
    ["several large batches at once", 100, 400],
  ] as const)("work with %s gets an even share", ([, drainRows, policyRows]) => {
    const rows = { drains: 0, retention: 0 };
    let debt = NO_DEBT;
    for (let now = 0; now < 100_000; now += 10)
      for (const [share, batch] of [
        ["retention", policyRows],
        ["drains", drainRows],
      ] as const) {
        if (msUntilPaid(debt, share, now) > 0) continue;
        debt = charged(debt, share, batch * 10, now);
        rows[share] += batch;
      }
    expect(rows.drains + rows.retention).toBeGreaterThan(9_900);
    expect(rows.drains + rows.retention).toBeLessThan(10_800);
    expect(rows.drains / rows.retention).toBeCloseTo(1, 0.7);
  });

  test("a throttled drain still ends", async () => {
    const { pool } = await createDatabase(MAIL);
    expect(await drain(pool, ADA, { batchSize: 100, throttle: { rowsPerSecond: 2_000 } })).toMatchObject({
      status: "completed",
      deletedByTable: { "public.mailboxes": 1, "public.letters": 300 },
    });
  });
});

describe("the daily window", () => {
  test.each([
    ["09:00", "17:00", "UTC", "2026-01-15T09:00:00Z", 0],
    ["09:00", "17:00", "UTC", "2026-01-15T16:59:59Z", 0],
    ["09:00", "17:00", "UTC", "2026-01-15T17:00:00Z", 16 * HOUR],
    ["9:00", "17:00", "UTC", "2026-01-15T08:59:45Z", 15_000],
    ["22:00", "06:00", "UTC", "2026-01-15T23:30:00Z", 0],
    ["22:00", "06:00", "UTC", "2026-01-16T00:00:00Z", 0],
    ["22:00", "06:00", "UTC", "2026-01-16T06:00:00Z", 16 * HOUR],
    ["00:00", "01:00", "UTC", "2026-01-16T00:30:00Z", 0],
    ["23:00", "00:00", "UTC", "2026-01-16T00:00:00Z", 23 * HOUR],
    ["22:00", "06:00", "Europe/Berlin", "2026-01-15T20:30:00Z", 30 * MINUTE],
    ["22:00", "06:00", "Europe/Berlin", "2026-07-15T20:30:00Z", 0],
    ["22:00", "06:00", "America/Los_Angeles", "2026-01-15T23:00:00Z", 7 * HOUR],
    ["22:00", "06:00", "Asia/Kathmandu", "2026-01-15T16:00:00Z", 15 * MINUTE],
    // The clocks jump from 02:00 to 03:00, over the opening.
    ["02:30", "05:00", "Europe/Berlin", "2026-03-29T01:00:00Z", 0],
  ])("from %s to %s in %s, at %s, opens in %i ms", (from, to, timezone, now, expected) => {
    expect(untilWindow({ from, to, timezone }, new Date(now))).toBe(expected);
  });

  test("a drain changes nothing outside it, looks again within a minute, and goes on inside it", async () => {
    const db = await createDatabase(MAIL);
    const before = await db.contents();
    const closed = await drain(db.pool, ADA, { ...untilFirstWait().options, throttle: { window: windowIn(2, 3) } });
    expect(closed).toMatchObject({ status: "over_budget", waiting: { reason: "window", retryInMs: MINUTE } });
    expect(await db.contents()).toEqual(before);

    const state = closed.status === "over_budget" ? closed.state : undefined;
    expect((await drain(db.pool, ADA, { state, throttle: { window: windowIn(-1, 1) } })).status).toBe("completed");
  });
});
