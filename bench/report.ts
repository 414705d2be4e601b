import type { Comparison, Result } from "./compare.ts";
import type { Measurement } from "./measure.ts";
import { METHODS, type MethodName } from "./methods.ts";

function quantile(values: readonly number[], share: number): number {
  return values.toSorted((one, other) => one - other)[Math.ceil(share * values.length) - 1] ?? Number.NaN;
}

function median({ runs }: Result, pick: (run: Measurement) => number | undefined): number {
  const values = runs.flatMap((run) => pick(run) ?? []);
  return quantile(values, 0.5);
}

export const seconds = (result: Result): number => median(result, (run) => run.seconds);
export const longestMs = (result: Result): number => median(result, (run) => quantile(run.transactionMs, 1));
export const whole = (value = Number.NaN): string =>
  Number.isNaN(value) ? "" : Math.round(value).toLocaleString("en-US");
export const resultOf = ({ results }: Comparison, ...methods: MethodName[]): Result | undefined =>
  results.find(({ method }) => methods.includes(method));

const row = (cells: readonly string[]): string => `| ${cells.join(" | ")} |`.replace(/ +/g, " ");

export const TABLE_HEAD: string = [
  "| Work | Method | Time, s | Ratio | Longest transaction, ms | 99th percentile, ms | Writer's longest wait, ms | Round trips | WAL, MB | Memory, MB |",
  "|---|---|--:|--:|--:|--:|--:|--:|--:|--:|",
].join("\n");

/** For docs/benchmarks.md. */
export function tableRows({ scenario, results }: Comparison): string {
  const [plain] = results;
  const rows = results.map((result) => {
    const bound = result.runs.every((run) => run.isFinished) ? "" : "over ";
    const vacuum = median(result, (run) => run.vacuumSeconds);
    const transactionMs = result.runs.flatMap((run) => run.transactionMs);
    return row([
      result === plain ? scenario.title : "",
      METHODS[result.method].title,
      `${bound}${seconds(result).toFixed(2)}${vacuum > 0 ? ` (+ ${vacuum.toFixed(1)} VACUUM)` : ""}`,
      result === plain ? "" : `${bound}${(seconds(result) / seconds(plain)).toFixed(2)}`,
      whole(longestMs(result)),
      whole(quantile(transactionMs, 0.99)),
      whole(result.besideWriter?.writerMs),
      whole(median(result, (run) => run.roundTrips)),
      whole(median(result, (run) => run.walMegabytes)),
      whole(median(result, (run) => run.peakMegabytes)),
    ]);
  });
  return rows.join("\n");
}

const IN_README = ["direct", "levels", "many-keys", "large-graph"];

/** For the README's "Figures". */
export function headlines(comparisons: readonly Comparison[]): string {
  const time = (result?: Result): string => (result ? `${seconds(result).toFixed(1)} s` : "");
  const rows = comparisons
    .filter(({ scenario }) => IN_README.includes(scenario.name))
    .map((comparison) => {
      const [native, drain, fast] = (["native", "drain", "fast"] as const).map((name) => resultOf(comparison, name));
      const waits = [native, drain].flatMap((result) => result?.besideWriter?.writerMs ?? []);
      return row([comparison.scenario.title, ...[native, drain, fast].map(time), waits.map(duration).join(", ")]);
    });
  const queues = comparisons.flatMap((comparison) => {
    const { parents } = comparison.scenario.dataset;
    const worker = resultOf(comparison, "worker");
    if (!parents || !worker) return [];
    const memory = whole(median(worker, (run) => run.peakMegabytes));
    return `\nOne worker drains about ${whole(parents / seconds(worker))} small parents a second, in ${memory} MB.`;
  });
  return [
    "| Work | Native cascade | pg-drain | With `fastCascade` | An application's longest wait: native, pg-drain |",
    "|---|--:|--:|--:|--:|",
    ...rows,
    ...queues,
  ].join("\n");
}

function duration(ms: number): string {
  return ms < 1000 ? `${whole(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}
