import { execFileSync } from "node:child_process";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { Argument, InvalidArgumentError, Option, program } from "@commander-js/extra-typings";
import { startLocalServer } from "../scripts/postgres/index.ts";
import { chart } from "./chart.ts";
import { type Comparison, compare } from "./compare.ts";
import { Databases } from "./databases.ts";
import { METHODS, type MethodName } from "./methods.ts";
import { PROFILE_SETTINGS, profiler } from "./profile.ts";
import { headlines, table, withTables } from "./report.ts";
import { type Scenario, scenarios } from "./scenarios.ts";
import { SlowDisk } from "./slow-disk.ts";

// No checkpoint or autovacuum falls into one method's run and misses another's. Commits are flushed as usual.
const WARM = { max_wal_size: "32GB", checkpoint_timeout: "1h", autovacuum: "off", shared_buffers: "2GB" };
const COLD = { ...WARM, shared_buffers: "48MB", debug_io_direct: "data" };

function number(pattern: RegExp, expected: string): (text: string) => number {
  return (text) => {
    if (!pattern.test(text)) throw new InvalidArgumentError(`Give ${expected}.`);
    return Number(text);
  };
}

const listed = scenarios(1);
const everyName = [...listed.usual, ...listed.extra].map(({ name }) => name);
const list = (some: Scenario[]): string =>
  some.map(({ name, title, methods }) => `  ${name.padEnd(21)}${title}: ${methods.join(", ")}`).join("\n");

const command = program
  .description("Compares pg-drain with plain SQL, on a throwaway PostgreSQL 18")
  .addArgument(new Argument("[scenarios...]", "which to run (default: the usual ones)").choices(everyName))
  .option("--all", "run the extra scenarios too")
  .addOption(
    new Option("--method <names...>", "run only these beside the plain SQL").choices(
      Object.keys(METHODS) as MethodName[],
    ),
  )
  .option(
    "--runs <count>",
    "the most runs of each method, of which the median counts",
    number(/^[1-9]\d*$/, "1 or more"),
    3,
  )
  .option("--scale <factor>", "multiply the rows by this", number(/^(?=.*[1-9])\d*\.?\d+$/, "a number above 0"), 1)
  .option("--delay <ms>", "add this to each round trip, and count them", number(/^\d+$/, "whole milliseconds"))
  .option("--no-writer", "leave out the runs beside a concurrent writer")
  .option("--profile <folder>", "write V8's CPU profiles there, and print the server's slowest statements")
  .option("--chart <file>", "write an SVG chart")
  .option("--page <file>", "put the tables between the marks of docs/benchmarks.md")
  .addHelpText("after", `\nUsual scenarios, and their methods:\n${list(listed.usual)}\n\nExtra:\n${list(listed.extra)}`)
  .parse();
const options = command.opts();

function choose(): Scenario[] {
  const { usual, extra } = scenarios(options.scale);
  const named = [...usual, ...extra].filter(({ name }) => command.args.includes(name));
  const candidates = named.length > 0 ? named : [...usual, ...(options.all ? extra : [])];
  const asked = new Set(
    candidates.flatMap(({ methods }) => methods).filter((each) => options.method?.includes(each) ?? true),
  );
  for (const method of asked) {
    const lacking = METHODS[method].lacks?.();
    if (lacking && asked.delete(method)) console.error(`Leaving out method ${method}, which needs ${lacking}.`);
  }
  const isWanted = (method: MethodName): boolean => asked.has(method);
  return candidates
    .filter(({ methods }) => methods.some(isWanted))
    .map(({ title, methods: [plain, ...others], delayMs, ...scenario }) => ({
      ...scenario,
      title: options.scale === 1 ? title : `${title} (× ${options.scale})`,
      methods: [plain, ...others.filter(isWanted)],
      delayMs: options.delay ?? delayMs,
    }));
}

const chosen = choose();
if (chosen.length === 0) command.error("error: none of these scenarios has that method. --help lists their methods.");
const { profile } = options;
if (profile) await mkdir(profile, { recursive: true });
execFileSync("npx", ["--no", "--", "tsc", "--noCheck"], { stdio: "inherit" });

const comparisons: Comparison[] = [];
const serverFor = ({ slowDisk, isColdCache }: Scenario): string =>
  slowDisk ? "slow" : isColdCache ? "direct" : "warm";
for (const [kind, group] of Map.groupBy(chosen, serverFor)) {
  const disk = kind === "slow" ? SlowDisk.build() : undefined;
  if (kind === "slow" && !disk) {
    console.error(`Leaving out ${group.map(({ name }) => name).join(", ")}: the slow disk needs Linux and cc.`);
    continue;
  }
  const settings = { ...(kind === "direct" ? COLD : WARM), ...(profile && PROFILE_SETTINGS) };
  const server = await startLocalServer({ major: 18, settings, env: disk?.env });
  const databases = new Databases(server.url, disk);
  for (const scenario of group) {
    await databases.keepOnly(scenario.dataset);
    const profilerFor = profile
      ? (method: MethodName) => profiler(server.url, profile, `${scenario.name}.${method}`)
      : undefined;
    const comparison = await compare(databases, scenario, { ...options, profilerFor });
    console.log(`${table([comparison])}\n`);
    comparisons.push(comparison);
  }
  await server.stop();
}
if (command.args.length === 0 && !options.method) console.log(headlines(comparisons));
if (options.page) await writeFile(options.page, withTables(await readFile(options.page, "utf8"), comparisons));
if (options.chart) await writeFile(options.chart, chart(comparisons));
console.error(`\nDone in ${(process.uptime() / 60).toFixed(1)} minutes.`);
