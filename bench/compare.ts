import { deepStrictEqual } from "node:assert";
import type { Contents, Databases } from "./databases.ts";
import { type Measurement, measure, type Profiler } from "./measure.ts";
import { METHODS, type MethodName } from "./methods.ts";
import type { Scenario } from "./scenarios.ts";

/** A method is not run again once its runs have taken this long together, since a long run strays less. */
const ENOUGH_SECONDS = 4;

export interface Result {
  readonly method: MethodName;
  readonly runs: Measurement[];
  besideWriter?: Measurement;
}

export interface Comparison {
  readonly scenario: Scenario;
  /** The plain SQL's comes first. */
  readonly results: readonly [Result, ...Result[]];
}

export interface CompareOptions {
  readonly runs: number;
  /** Whether the methods that the scenario names for it also run beside a writer. */
  readonly writer: boolean;
  profilerFor?(method: MethodName): Profiler;
}

/** Runs the scenario's methods, and throws as soon as one ends otherwise than the plain SQL. */
export async function compare(databases: Databases, scenario: Scenario, options: CompareOptions): Promise<Comparison> {
  const results = scenario.methods.map((method): Result => ({ method, runs: [] })) as [Result, ...Result[]];
  let startState: Contents | undefined;

  async function checked(method: MethodName, run: Measurement): Promise<Measurement> {
    const { endState, counted } = results[0].runs[0] ?? run;
    try {
      if (METHODS[method].countsIn) {
        startState ??= await databases.contentsOf(scenario.dataset);
        deepStrictEqual(run.endState, startState);
        deepStrictEqual(withoutZeros(run.counted ?? {}), counted ?? rowsLost(startState, endState));
      } else if (run.isFinished) deepStrictEqual(run.endState, endState);
    } catch (cause) {
      throw new Error(`In scenario ${scenario.name}, method ${method} disagrees with the plain SQL.`, { cause });
    }
    return run;
  }

  for (let round = 0; round < options.runs; round++) {
    // Turn about, so that a slow spell of the machine hits every method.
    for (const { method, runs } of round % 2 === 0 ? results : results.toReversed()) {
      if (runs.reduce((sum, { seconds }) => sum + seconds, 0) >= ENOUGH_SECONDS) continue;
      const profiler = options.profilerFor?.(method);
      runs.push(await checked(method, await measure(databases, scenario, method, { profiler })));
    }
  }
  // The writer has a run of its own, because on few cores it slows down whatever it runs beside.
  for (const result of results) {
    const { method } = result;
    if (options.writer && scenario.withWriter?.includes(method))
      result.besideWriter = await checked(method, await measure(databases, scenario, method, { hasWriter: true }));
  }
  return { scenario, results };
}

export function rowsLost(before: Contents, after: Contents): Record<string, number> {
  const lost = Object.entries(before).map(([table, { rows }]) => [table, rows - (after[table]?.rows ?? 0)]);
  return withoutZeros(Object.fromEntries(lost));
}

function withoutZeros(rowsByTable: Record<string, number>): Record<string, number> {
  return Object.fromEntries(Object.entries(rowsByTable).filter(([, rows]) => rows > 0));
}
