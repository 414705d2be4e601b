import type { Comparison, Result } from "./compare.ts";
import type { MethodName } from "./methods.ts";
import { longestMs, resultOf, seconds, whole } from "./report.ts";

const SERIES: { title: string; color: string; methods: MethodName[] }[] = [
  { title: "native cascade", color: "#7b8794", methods: ["native", "one-delete"] },
  { title: "pg-drain", color: "#1f6feb", methods: ["drain", "retention"] },
  { title: "fastCascade", color: "#1a7f37", methods: ["fast"] },
];
const COLUMNS = [
  { title: "Total time", x: 320, value: seconds, label: (value: number) => `${value.toFixed(1)} s` },
  { title: "Longest transaction", x: 580, value: longestMs, label: (value: number) => `${whole(value)} ms` },
];
const BAR = { width: 190, pitch: 16 };
const GAP = 12;
const BOLD = 'font-weight="bold"';

const text = (x: number, y: number, content: string, extra = ""): string =>
  `<text x="${x}" y="${y}" ${extra}>${content}</text>`;

function group(title: string, bars: { color: string; result: Result }[], top: number): string[] {
  const drawn = COLUMNS.flatMap(({ x, value, label }) => {
    const largest = Math.max(...bars.map(({ result }) => value(result)));
    return bars.map(({ color, result }, i) => {
      const [y, width] = [top + BAR.pitch * i, Math.max(1, Math.round((BAR.width * value(result)) / largest))];
      return `<rect x="${x}" y="${y}" width="${width}" height="14" fill="${color}"/>${text(x + width + 5, y + 11, label(value(result)))}`;
    });
  });
  return [text(10, top + (BAR.pitch * bars.length) / 2 + 3, title), ...drawn];
}

/** Native cascade beside pg-drain: total time, and the longest transaction. Each group of bars has its own scale. */
export function chart(comparisons: readonly Comparison[]): string {
  const groups: string[] = [];
  let top = 40;
  for (const comparison of comparisons) {
    const bars = SERIES.flatMap(({ color, methods }) => {
      const result = resultOf(comparison, ...methods);
      return result ? { color, result } : [];
    });
    if (bars.length < 2 || comparison.scenario.hasReader) continue;
    groups.push(...group(comparison.scenario.title, bars, top));
    top += BAR.pitch * bars.length + GAP;
  }
  const legend = SERIES.map(({ title, color }) => `<tspan fill="${color}">■ ${title}</tspan>`).join(" ");
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 850 ${top}" font-family="sans-serif" font-size="12">`,
    '<title>A native cascade beside pg-drain</title><rect width="100%" height="100%" fill="white"/>',
    text(10, 22, legend),
    ...COLUMNS.map(({ x, title }) => text(x, 22, title, BOLD)),
    ...groups,
    "</svg>\n",
  ].join("\n");
}
