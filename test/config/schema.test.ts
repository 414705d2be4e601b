import { expect, test } from "vitest";
import { parseDuration } from "../../src/config/duration.ts";
import { parseConfig } from "../../src/config/schema.ts";

const DAY = 86_400_000;

test.each([
  ["30s", 30_000],
  ["7 days", 7 * DAY],
  [" 7  DAYS ", 7 * DAY],
  ["7\u00a0Days", 7 * DAY],
  ["1.5h", 5_400_000],
  ["15 min", 900_000],
  ["250MS", 250],
])("the duration %j is read", (text, milliseconds) => {
  expect(parseDuration(text, "age")).toBe(milliseconds);
});

test.each([
  [7, "needs a unit"],
  ["7", "has no unit"],
  ["1m", "minutes or months"],
  ["1 M", "minutes or months"],
  ["3 months", "no fixed length"],
  ["1.000 days", "thousands separator"],
  ["1,5 days", "not a duration"],
  ["-1 day", "not a duration"],
  ["", "not a duration"],
  ["9999 years", "longer than 1000 years"],
])("the duration %j is not guessed at", (text, message) => {
  expect(() => parseDuration(text, "age")).toThrow(message);
});

test("an empty configuration lists nothing to delete, and has the documented defaults", () => {
  expect(parseConfig({})).toMatchObject({
    batchSize: 25_000,
    budget: { rows: 250_000, time: 30_000 },
    concurrency: 4,
    connections: 1,
    throttle: { replicaLag: 10_000 },
    keepRecords: 30 * DAY,
    http: { host: "127.0.0.1", port: 9464 },
  });
  expect([parseConfig({}).parents, parseConfig({}).retention]).toEqual([{}, {}]);
});

const policy = (settings: object) => ({
  retention: { old: { table: "t", column: "c", olderThan: "1 day", ...settings } },
});

test.each([
  [{ batchsize: 1 }, 'Unknown key "batchsize". Did you mean batchSize?'],
  [{ parents: { t: { wehre: "x" } } }, 'parents.t: Unknown key "wehre". Did you mean where?'],
  [{ parents: { t: { where: " " } } }, "parents.t.where: Must not be empty"],
  [{ parents: { t: { where: "x\0" } } }, "parents.t.where: Must not hold a NUL"],
  [{ parents: { t: { where: null } } }, "parents.t.where: "],
  [{ batchSize: 0, concurrency: "4" }, /batchSize: .*; concurrency: /],
  [{ throttle: { replicaLag: "10" } }, /replicaLag: "10" has no unit/],
  [{ throttle: { window: { from: "2:00", to: "02:00" } } }, "must differ"],
  [{ hooks: { t: { afterDelete: "removeFiles" } } }, "Must be a function"],
  [{ hooks: { t: { timeout: "30 days" } } }, "12 hours at most"],
  [policy({ olderThan: "0 days" }), "retention.old.olderThan: Must be longer than zero"],
  [policy({ schedule: "0 0 3 * * *" }), "Not a cron line"],
  [policy({ schedule: "0 3 31 2 *" }), "Not a cron line"],
  [policy({ timezone: "+02:00" }), "Not a time zone"],
  [policy({ columnUnit: "micros" }), "retention.old.columnUnit: "],
  [{ retention: { "a b": {} } }, "A policy's name"],
])("the mistake in %j is named", (config, message) => {
  expect(() => parseConfig(config)).toThrow(message);
});
