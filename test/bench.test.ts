import { readFileSync } from "node:fs";
import pg from "pg";
import { afterAll, describe, expect, it } from "vitest";
import { chart } from "../bench/chart.ts";
import { compare, rowsLost } from "../bench/compare.ts";
import { Databases } from "../bench/databases.ts";
import { largeGraph } from "../bench/large-graph.ts";
import { METHODS } from "../bench/methods.ts";
import { policyScenarios } from "../bench/policies.ts";
import { headlines, table, withTables } from "../bench/report.ts";
import { scenarios } from "../bench/scenarios.ts";
import { SlowDisk } from "../bench/slow-disk.ts";
import { startLocalServer } from "../scripts/postgres/index.ts";
import { serverUrl } from "./support/database.ts";

const PAGE = readFileSync(new URL("../docs/benchmarks.md", import.meta.url), "utf8");
const { usual, extra } = scenarios(0.0005);
const all = [...usual, ...extra];
const policies = policyScenarios(1);
const databases = new Databases(serverUrl);
afterAll(() => databases.keepOnly());

describe.concurrent("at a tiny scale, every method ends as the plain SQL does", () => {
  it.for(all)("$name", async (listed, { expect }) => {
    const scenario = { ...listed, methods: listed.methods.filter((method) => !METHODS[method].lacks?.()) };
    const hasWriter = scenario.name === "direct-snapshot";
    const comparison = await compare(databases, scenario, { runs: 1, writer: hasWriter });
    const { results } = comparison;
    const start = await databases.contentsOf(scenario.dataset);
    const { endState: end, counted } = results[0].runs[0];
    const lost = counted ?? rowsLost(start, end);
    // A policy's scenario has no table below its own, and one that blanks loses no row.
    if (policies.some(({ name }) => name === scenario.name)) expect(end).not.toEqual(start);
    else expect(Object.keys(lost).length).toBeGreaterThanOrEqual(2);

    expect(results.map(({ method, runs }) => [method, runs.length])).toEqual(scenario.methods.map((name) => [name, 1]));
    for (const { method, runs, besideWriter } of results) {
      const [run] = runs;
      expect(run.endState, method).toEqual(METHODS[method].countsIn ? start : end);
      if (METHODS[method].countsIn) expect(run.counted, method).toMatchObject(lost);
      else if (method !== "django") expect(run.transactionMs, method).not.toEqual([]);
      expect(run.readerMs?.beside.length > 0, method).toBe(!!scenario.hasReader);
      expect(run.roundTrips > 0, method).toBe(scenario.delayMs !== undefined);
      expect(besideWriter?.endState, method).toEqual(hasWriter ? end : undefined);
    }
    expect(table([comparison]).split("\n")).toHaveLength(2 + results.length);
    const page = withTables(PAGE, [comparison]);
    expect(page).toContain(`| ${scenario.title} |`);
    expect(page + headlines([comparison]) + chart([comparison])).not.toMatch(/NaN|undefined|Infinity/);
  });
});

it("has a scenario for every method", () => {
  expect(new Set(all.flatMap(({ methods }) => methods))).toEqual(new Set(Object.keys(METHODS)));
});

it("fails a method that leaves other rows than the plain SQL", async () => {
  const levels = all.find(({ name }) => name === "levels-link");
  // With neither the foreign key nor the link, the reactions stay.
  const scenario = { ...levels, methods: ["native", "drain"], keyless: { ...levels.keyless, methods: ["drain"] } };
  await expect(compare(databases, scenario, { runs: 1, writer: false })).rejects.toThrow("method drain disagrees");
});

it("has a disk that delays reads, holds all sessions to one cap, and counts them", async ({ skip, onTestFinished }) => {
  const disk = SlowDisk.build() ?? skip("no C compiler");
  const server = await startLocalServer({ env: disk.env, settings: { fsync: "off" } });
  onTestFinished(() => server.stop());
  const dataset = {
    path: [],
    sql: "CREATE TABLE t WITH (fillfactor = 10) AS SELECT repeat('x', 1000) FROM generate_series(1, 40)",
  };
  await new Databases(server.url).withCopy(dataset, async (url) => {
    const pool = new pg.Pool({ connectionString: url, max: 4 });
    const readFrom = async (first: number) => {
      const startedAt = performance.now();
      const blocks = Array.from({ length: 20 }, (_, i) => `(${first + i},1)`);
      await Promise.all(blocks.map((ctid) => pool.query("SELECT FROM t WHERE ctid = $1", [ctid])));
      return performance.now() - startedAt;
    };
    expect((await disk.during({ readMs: 10 }, () => readFrom(0)))[0]).toBeGreaterThan((20 / 4) * 10);
    const [cappedMs, reads] = await disk.during({ readMs: 0.1, readsPerSecond: 50 }, () => readFrom(20));
    expect(reads).toBeGreaterThanOrEqual(20);
    expect(cappedMs).toBeGreaterThan(19 * 20);
    await pool.end();
  });
});

it("generates the large graph that the docs describe", () => {
  const keys = largeGraph();
  const pointingAt = [...Map.groupBy(keys, ({ parent }) => parent).values()].map(({ length }) => length);
  expect(new Set(keys.flatMap(({ child, parent }) => [child, parent])).size).toBe(372);
  expect(keys).toHaveLength(605);
  expect(keys.filter(({ action }) => action === "SET NULL")).toHaveLength(52);
  expect(pointingAt.toSorted((one, other) => other - one).slice(0, 5)).toEqual([259, 51, 31, 21, 17]);
});
