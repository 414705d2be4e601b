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

interface Column {
  readonly head: string;
  /** docs/benchmarks.md leaves it out. */
  readonly isDetail?: boolean;
  cell(result: Result, plain: Result): string;
}

const milliseconds = (values: readonly number[], share: number): string => quantile(values, share).toFixed(1);
const bound = ({ runs }: Result): string => (runs.every((run) => run.isFinished) ? "" : "over ");
const figure = (head: string, pick: (run: Measurement) => number | undefined): Column => ({
  head,
  cell: (result) => whole(median(result, pick)),
});
const reader = (head: string, when: "alone" | "beside"): Column => ({
  head,
  cell({ runs }): string {
    const times = runs.flatMap((run) => run.readerMs?.[when] ?? []);
    return times.length > 0 ? `${milliseconds(times, 0.5)}, ${milliseconds(times, 0.99)}` : "";
  },
});

const COLUMNS: readonly Column[] = [
  {
    head: "Time, s",
    cell(result): string {
      const vacuum = median(result, (run) => run.vacuumSeconds);
      return `${bound(result)}${seconds(result).toFixed(2)}${vacuum > 0 ? ` (+ ${vacuum.toFixed(1)} VACUUM)` : ""}`;
    },
  },
  {
    head: "Ratio",
    cell: (result, plain) => (result === plain ? "" : bound(result) + (seconds(result) / seconds(plain)).toFixed(2)),
  },
  { head: "Longest transaction, ms", cell: (result) => whole(longestMs(result)) },
  { head: "Writer's longest wait, ms", cell: (result) => whole(result.besideWriter?.writerMs) },
  figure("Round trips", (run) => run.roundTrips),
  { ...figure("Disk reads", (run) => run.diskReads), isDetail: true },
  reader("Application's read alone, ms: median, 99th percentile", "alone"),
  reader("Beside the work", "beside"),
  { ...figure("WAL, MB", (run) => run.walMegabytes), isDetail: true },
  figure("Memory, MB", (run) => run.peakMegabytes),
];

/** It leaves out the columns that no row has. */
export function table(comparisons: readonly Comparison[], columns = COLUMNS): string {
  const lines = comparisons.flatMap(({ scenario, results }) =>
    results.map((result) => [
      result === results[0] ? scenario.title : "",
      METHODS[result.method].title,
      ...columns.map(({ cell }) => cell(result, results[0])),
    ]),
  );
  const head = ["Work", "Method", ...columns.map((column) => column.head)];
  const inUse = (cells: readonly string[]): string[] => cells.filter((_, i) => lines.some((line) => line[i]));
  const rule = `|${inUse(head.map((_, i) => (i < 2 ? "---" : "--:"))).join("|")}|`;
  return [row(inUse(head)), rule, ...lines.map((line) => row(inUse(line)))].join("\n");
}

function headingOf({ scenario }: Comparison): string {
  if (scenario.hasReader) return "An application's reads beside a drain";
  return scenario.slowDisk || scenario.isColdCache ? "From disk" : "From memory";
}

/** The part of docs/benchmarks.md between its two marks. */
export function tables(comparisons: readonly Comparison[]): string {
  const columns = COLUMNS.filter(({ isDetail }) => !isDetail);
  const sections = [...Map.groupBy(comparisons, headingOf)];
  return sections.map(([heading, some]) => `## ${heading}\n\n${table(some, columns)}`).join("\n\n");
}

export function withTables(page: string, comparisons: readonly Comparison[]): string {
  const between = /(?<=<!-- figures -->)[\s\S]*(?=<!-- end of figures -->)/;
  return page.replace(between, () => `\n\n${tables(comparisons)}\n\n`);
}

const IN_README = ["cold", "cold-flat", "direct", "levels", "many-keys", "large-graph"];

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
