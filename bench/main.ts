import { execFileSync } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { Argument, program } from "@commander-js/extra-typings";
import { startLocalServer } from "../scripts/postgres/index.ts";
import { Bench, type Measurement } from "./measure.ts";
import { chart, type Result, TABLE_HEAD, tableRow } from "./report.ts";
import { SCENARIOS, type Scenario } from "./scenarios.ts";

// No checkpoint or autovacuum falls into one method's run and misses another's. Commits are flushed as usual.
const SETTINGS = { max_wal_size: "32GB", checkpoint_timeout: "1h", autovacuum: "off", shared_buffers: "2GB" };
const COLD_SETTINGS = { ...SETTINGS, shared_buffers: "48MB", debug_io_direct: "data" };

const command = program
  .description("Compares pg-drain with other ways to delete, on a throwaway PostgreSQL 18")
  .addArgument(new Argument("[scenarios...]", "which to run (default: all)").choices(SCENARIOS.map(({ name }) => name)))
  .option("--runs <count>", "runs of each method, of which the median counts", Number, 3)
  .option("--chart <file>", "write an SVG chart")
  .parse();
const options = command.opts();
const chosen = SCENARIOS.filter(({ name }) => command.args.length === 0 || command.args.includes(name));

async function compare(bench: Bench, scenario: Scenario): Promise<Result[]> {
  await bench.keepOnly(scenario.contenders.map(({ dataset }) => dataset));
  const entries = scenario.contenders.map((contender) => ({ contender, runs: [] as Measurement[] }));
  for (let round = 0; round < options.runs; round++) {
    // Turn about, so that a slow spell of the machine hits every method. One that was cut off would be again.
    for (const { contender, runs } of round % 2 === 0 ? entries : entries.toReversed()) {
      if (runs.every((run) => run.isFinished)) runs.push(await bench.measure(scenario, contender, false));
    }
  }
  const results: Result[] = [];
  for (const { contender, runs } of entries) {
    // The writer has a run of its own, because on few cores it slows down whatever it runs beside.
    const hasWriter = entries.length > 1 && !scenario.isColdCache && runs.every((run) => run.isFinished);
    const writerMs = hasWriter ? (await bench.measure(scenario, contender, true)).writerMs : undefined;
    results.push({
      title: scenario.title,
      method: contender.method,
      runs,
      baseline: entries[0]?.runs ?? runs,
      writerMs,
    });
  }
  return results;
}

execFileSync("npx", ["--no", "--", "tsc", "--noCheck"], { stdio: "inherit" });
console.log(TABLE_HEAD);
const results: Result[] = [];
for (const [isColdCache, scenarios] of Map.groupBy(chosen, (scenario) => scenario.isColdCache)) {
  const server = await startLocalServer({ major: 18, settings: isColdCache ? COLD_SETTINGS : SETTINGS });
  const bench = new Bench(server.url);
  for (const scenario of scenarios) {
    const compared = await compare(bench, scenario);
    console.log(compared.map(tableRow).join("\n"));
    results.push(...compared);
  }
  await server.stop();
}
if (options.chart) await writeFile(options.chart, chart(results));
