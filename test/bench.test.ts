import { afterAll, describe, expect, it } from "vitest";
import { chart } from "../bench/chart.ts";
import { compare, rowsLost } from "../bench/compare.ts";
import { Databases } from "../bench/databases.ts";
import { largeGraph } from "../bench/large-graph.ts";
import { METHODS } from "../bench/methods.ts";
import { policyScenarios } from "../bench/policies.ts";
import { headlines, tables } from "../bench/report.ts";
import { scenarios } from "../bench/scenarios.ts";
import { serverUrl } from "./support/database.ts";

const { usual, extra } = scenarios(0.0005);
const all = [...usual, ...extra];
const policies = policyScenarios(1);
const databases = new Databases(serverUrl);
afterAll(() => databases.keepOnly());

describe.concurrent("at a tiny scale, every method ends as the plain SQL does", () => {
  it.for(all)("$name", async (scenario, { expect }) => {
    const hasWriter = scenario.name === "direct-snapshot";
    const comparison = await compare(databases, scenario, { runs: 1, writer: hasWriter });
    const { results } = comparison;
    const start = await databases.contentsOf(scenario.dataset);
    const end = results[0].runs[0].endState;
    // A policy's scenario has no table below its own.
    const losing = policies.some(({ name }) => name === scenario.name) ? 1 : 2;
    expect(Object.keys(rowsLost(start, end)).length).toBeGreaterThanOrEqual(losing);

    expect(results.map(({ method, runs }) => [method, runs.length])).toEqual(scenario.methods.map((name) => [name, 1]));
    for (const { method, runs, besideWriter } of results) {
      const [run] = runs;
      expect(run.endState, method).toEqual(METHODS[method].countsIn ? start : end);
      if (METHODS[method].countsIn) expect(run.counted, method).toMatchObject(rowsLost(start, end));
      else expect(run.transactionMs, method).not.toEqual([]);
      expect(run.roundTrips > 0, method).toBe(scenario.delayMs !== undefined);
      expect(besideWriter?.endState, method).toEqual(hasWriter ? end : undefined);
    }
    expect(tables([comparison]).split("\n")).toHaveLength(2 + results.length);
    expect(tables([comparison]) + headlines([comparison]) + chart([comparison])).not.toMatch(/NaN|undefined|Infinity/);
  });
});

it("has a scenario for every method", () => {
  expect(new Set(all.flatMap(({ methods }) => methods))).toEqual(new Set(Object.keys(METHODS)));
});

it("fails a method that leaves other rows than the plain SQL", async () => {
  const levels = all.find(({ name }) => name === "levels");
  // With neither the foreign key nor the link, the reactions stay.
  const scenario = { ...levels, methods: ["native", "drain"], keyless: { ...levels.keyless, methods: ["drain"] } };
  await expect(compare(databases, scenario, { runs: 1, writer: false })).rejects.toThrow("method drain disagrees");
});

it("generates the large graph that the docs describe", () => {
  const keys = largeGraph();
  const pointingAt = [...Map.groupBy(keys, ({ parent }) => parent).values()].map(({ length }) => length);
  expect(new Set(keys.flatMap(({ child, parent }) => [child, parent])).size).toBe(372);
  expect(keys).toHaveLength(605);
  expect(keys.filter(({ action }) => action === "SET NULL")).toHaveLength(52);
  expect(pointingAt.toSorted((one, other) => other - one).slice(0, 5)).toEqual([259, 51, 31, 21, 17]);
});
