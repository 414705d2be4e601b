// The only module that knows prom-client.
import { Counter, type CounterConfiguration, Gauge, Histogram, type Metric, Registry } from "prom-client";
import { entriesOf } from "../catalog/entries.ts";
import { matches, type Pattern, patternOf } from "../catalog/patterns.ts";
import type { Config } from "../config/schema.ts";
import type { BatchReport } from "../drain/types.ts";
import { VERSION } from "../version.ts";
import { GAUGES } from "./gauges.ts";
import type { GaugeReading } from "./reading.ts";

export { Registry };

export type WorkKind = "drain" | "retention" | "hook";
export type SliceOutcome = "completed" | "over_budget" | "stopped" | "error";

/** Labels stay bounded even with a schema for each tenant. */
const MOST_TABLE_LABELS = 500;
const OTHER_TABLES = "other";

/** What one worker has done, and what the queue holds at the time of a scrape. */
export class Metrics {
  readonly registry: Registry;
  readonly #tables = new Set<string>();
  #patterns: readonly Pattern[] = [];
  /** Those for which `parents` repeats an entry, as a pattern would. */
  #listedSchemas: ReadonlySet<string | undefined> = new Set();
  /** Ours alone, so that they can be taken out of an application's registry again. */
  readonly #own = new Registry();
  readonly #rowsDeleted = new Counter(this.#named("rows_deleted_total", "Rows deleted, cascades included.", "table"));
  readonly #rowsUpdated = new Counter(
    this.#named("rows_updated_total", "Rows updated by SET NULL, SET DEFAULT or triggers.", "table"),
  );
  readonly #batchSeconds = new Histogram({
    ...this.#named("batch_duration_seconds", "Length of each committed transaction.", "kind"),
    buckets: [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30],
  });
  readonly #drainSeconds = new Histogram({
    ...this.#named("drain_duration_seconds", "Time from the first slice of a drain to its completion."),
    buckets: [0.1, 1, 10, 60, 300, 1_800, 7_200, 43_200],
  });
  readonly #drainsEnded = new Counter(this.#named("drains_finished_total", "Drains that this worker ended.", "status"));
  readonly #slices = new Counter(this.#named("slices_total", "Jobs that this worker ran.", "kind", "outcome"));
  readonly #activeSlices = new Gauge(this.#named("active_slices", "Jobs that this worker is running.", "kind"));

  constructor(registry: Registry, readGauges: () => Promise<GaugeReading>) {
    this.registry = registry;
    new Gauge(this.#named("build_info", "The version of pg-drain.", "version")).set({ version: VERSION }, 1);

    // The gauges of one scrape share one reading.
    let reading: Promise<GaugeReading> | undefined;
    const read = (): Promise<GaugeReading> => {
      reading ??= readGauges().finally(() => {
        reading = undefined;
      });
      return reading;
    };
    // A key's label ends in a table and its columns, and a hold's in a table.
    const bounded = (label: string | undefined, value: string): string =>
      label === "protected_by" && value ? this.#label(value, value.endsWith("(protect)") ? 1 : 2) : value;
    for (const { name, help, labels, samples } of GAUGES) {
      new Gauge({
        ...this.#named(name, help, ...labels),
        async collect(this: Gauge): Promise<void> {
          const current = samples(await read());
          this.reset();
          // A reset leaves a gauge without labels at zero, which would be a claim about an unreachable database.
          this.remove({});
          for (const [values, value] of current)
            if (value !== undefined && value !== null)
              this.labels(...values.map((each, i) => bounded(labels[i], each))).inc(Number(value));
        },
      });
    }
    for (const { name } of this.#own.getMetricsAsArray())
      registry.registerMetric(this.#own.getSingleMetric(name) as Metric);
    this.#startAtZero();
  }

  /** A series that appears with its first rows hides them from rate(). The schemas of tenants share theirs. */
  expectTables(tables: Iterable<string>, config: Config): void {
    const parents = entriesOf(config).filter(({ setting }) => setting === "parents");
    const names = [...Object.keys(config.parents), ...Object.values(config.retention).map(({ table }) => table)];
    this.#patterns = names.flatMap((name) => patternOf(name) ?? []);
    this.#listedSchemas = new Set(parents.map(({ repeated }) => repeated?.schema));
    for (const table of tables) this.#rowsDeleted.inc({ table: this.#label(table) }, 0);
  }

  batchCommitted(kind: WorkKind, batch: BatchReport, seconds: number): void {
    this.#batchSeconds.observe({ kind }, seconds);
    for (const [table, rows] of Object.entries(batch.deletedByTable))
      this.#rowsDeleted.inc({ table: this.#label(table) }, rows);
    for (const [table, rows] of Object.entries(batch.updatedByTable))
      this.#rowsUpdated.inc({ table: this.#label(table) }, rows);
  }

  drainCompleted(seconds: number): void {
    this.#drainsEnded.inc({ status: "completed" });
    this.#drainSeconds.observe(seconds);
  }

  drainsStopped(status: string, count = 1): void {
    this.#drainsEnded.inc({ status }, count);
  }

  /** Gives the function to call when the slice ends. */
  sliceStarted(kind: WorkKind): (outcome: SliceOutcome) => void {
    this.#activeSlices.inc({ kind });
    return (outcome) => {
      this.#activeSlices.dec({ kind });
      this.#slices.inc({ kind, outcome });
    };
  }

  /** Leaves an application's registry as it was, so that another worker can start on it. */
  unregister(): void {
    for (const { name } of this.#own.getMetricsAsArray()) this.registry.removeSingleMetric(name);
  }

  #named(
    name: string,
    help: string,
    ...labelNames: string[]
  ): Pick<CounterConfiguration<string>, "name" | "help" | "labelNames" | "registers"> {
    return { name: `pgdrain_${name}`, help, labelNames, registers: [this.#own] };
  }

  /** A schema's name may hold dots, so it is found by the number of names that follow it. */
  #label(own: string, following = 1): string {
    const schema = own.split(".").slice(0, -following).join(".");
    const pattern = schema ? this.#patterns.find((each) => matches(each, schema)) : undefined;
    const table = (pattern?.schema ?? (this.#listedSchemas.has(schema) ? "*" : schema)) + own.slice(schema.length);
    if (this.#tables.size < MOST_TABLE_LABELS) this.#tables.add(table);
    return this.#tables.has(table) ? table : OTHER_TABLES;
  }

  #startAtZero(): void {
    for (const status of ["completed", "refused", "failed"]) this.#drainsEnded.inc({ status }, 0);
    for (const kind of ["drain", "retention"]) this.#batchSeconds.zero({ kind });
    for (const kind of ["drain", "retention", "hook"]) {
      this.#activeSlices.set({ kind }, 0);
      for (const outcome of ["completed", "over_budget", "stopped", "error"]) this.#slices.inc({ kind, outcome }, 0);
    }
  }
}
