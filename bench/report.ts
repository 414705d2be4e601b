import type { Measurement } from "./measure.ts";

export interface Result {
  readonly title: string;
  readonly method: string;
  readonly runs: readonly Measurement[];
  /** The first contender's runs. */
  readonly baseline: readonly Measurement[];
  readonly writerMs?: number;
}

function quantile(values: readonly number[], share: number): number {
  return values.toSorted((one, other) => one - other)[Math.ceil(share * values.length) - 1] ?? Number.NaN;
}

function median(runs: readonly Measurement[], pick: (run: Measurement) => number): number {
  return quantile(runs.map(pick), 0.5);
}

const seconds = (runs: readonly Measurement[]): number => median(runs, (run) => run.seconds);
const ratio = ({ runs, baseline }: Result): number => seconds(runs) / seconds(baseline);
const longest = ({ runs }: Result): number => median(runs, (run) => quantile(run.transactionMs, 1));
const whole = (value: number | undefined): string =>
  value === undefined ? "" : Math.round(value).toLocaleString("en-US");

export const TABLE_HEAD: string = [
  "| Work | Method | Time, s | Ratio | Longest transaction, ms | 99th percentile, ms | Writer's longest wait, ms | WAL, MB | Memory, MB |",
  "|---|---|--:|--:|--:|--:|--:|--:|--:|",
].join("\n");

export function tableRow(result: Result): string {
  const { title, method, runs, baseline, writerMs } = result;
  const bound = runs.every((run) => run.isFinished) ? "" : "over ";
  const vacuum = median(runs, (run) => run.vacuumSeconds);
  const cells = [
    runs === baseline ? title : "",
    method,
    `${bound}${seconds(runs).toFixed(2)}${vacuum > 0 ? ` (+ ${vacuum.toFixed(0)} VACUUM)` : ""}`,
    runs === baseline ? "" : `${bound}${ratio(result).toFixed(2)}`,
    whole(longest(result)),
    whole(
      quantile(
        runs.flatMap((run) => run.transactionMs),
        0.99,
      ),
    ),
    whole(writerMs),
    whole(median(runs, (run) => run.walMegabytes)),
    whole(median(runs, (run) => run.peakMegabytes)),
  ];
  return `| ${cells.join(" | ")} |`;
}

const ROW_HEIGHT = 44;
const BAR_WIDTH = 190;

/** Native cascade beside pg-drain: total time, and the longest transaction. Each pair of bars has its own scale. */
export function chart(results: readonly Result[]): string {
  const pairs = results.flatMap((native, i) =>
    native.method === "native cascade" ? [[native, results[i + 1] as Result]] : [],
  );
  const text = (x: number, y: number, content: string, extra = ""): string =>
    `<text x="${x}" y="${y}" ${extra}>${content}</text>`;
  const bars = (x: number, y: number, values: number[], label: (value: number) => string): string[] =>
    values.map((value, i) => {
      const width = Math.max(1, Math.round((BAR_WIDTH * value) / Math.max(...values)));
      return `<rect x="${x}" y="${y + 16 * i}" width="${width}" height="14" fill="${i === 0 ? "#9aa5b1" : "#1f6feb"}"/>${text(x + width + 5, y + 16 * i + 11, label(value))}`;
    });
  const rows = pairs.flatMap((pair, i) => {
    const y = 40 + i * ROW_HEIGHT;
    return [
      text(10, y + 19, pair[0]?.title ?? ""),
      ...bars(
        300,
        y,
        pair.map(({ runs }) => seconds(runs)),
        (value) => `${value.toFixed(1)} s`,
      ),
      ...bars(570, y, pair.map(longest), (value) => `${whole(value)} ms`),
    ];
  });
  const bold = 'font-weight="bold"';
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 ${45 + pairs.length * ROW_HEIGHT}" font-family="sans-serif" font-size="12">`,
    '<title>A native cascade beside pg-drain</title><rect width="100%" height="100%" fill="white"/>',
    text(10, 22, "■ native cascade", `fill="#7b8794" ${bold}`) + text(140, 22, "■ pg-drain", `fill="#1f6feb" ${bold}`),
    text(300, 22, "Total time", bold) + text(570, 22, "Longest transaction", bold),
    ...rows,
    "</svg>\n",
  ].join("\n");
}
