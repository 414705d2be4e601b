import { configuredArchive, findArchive } from "../../archive/archives.ts";
import type { Schema } from "../../catalog/load.ts";
import { overlaps, wholeTable } from "../../catalog/tables.ts";
import { parseDuration } from "../../config/duration.ts";
import type { Config } from "../../config/schema.ts";
import type { Database } from "../../db/database.ts";
import { RowsSkipped } from "../../drain/bulk/skipped.ts";
import { halfEmptiedInBulk, unmatchedInBulk } from "../../drain/bulk/state.ts";
import { progressOf, rowsChanged } from "../../drain/counts.ts";
import { halfEmptied } from "../../drain/drain.ts";
import type { Engine } from "../../drain/engine.ts";
import { estimateDeleted, type Workload } from "../../drain/forecast/estimate.ts";
import { bulkWorkload, drainWorkload } from "../../drain/forecast/workloads.ts";
import type { BatchReport, SavedState } from "../../drain/types.ts";
import { DrainError, type Finding, refusal, usageError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import {
  bulkInForeground,
  drainInForeground,
  type ForegroundOptions,
  type ForegroundResult,
} from "../../foreground/drain.ts";
import { installation } from "../../foreground/open.ts";
import { undecidedFindings } from "../../plan/undecided.ts";
import { checkKey } from "../../rows/parent.ts";
import { parentRoot } from "../../rows/root.ts";
import { archiveText } from "../output/archive-text.ts";
import { bulkText, counted, duration, printable, progressText, sections } from "../output/format.ts";
import { reportProgress, warn } from "../output/progress.ts";
import type { EngineFlags, Session } from "../session.ts";
import { bulkJob, type ChoiceOptions, choosesMany } from "./choice.ts";
import { parseKey } from "./keys.ts";
import { forHowLong } from "./question.ts";

interface RunOptions extends ChoiceOptions, EngineFlags {
  readonly yes?: boolean;
  readonly ifExists?: boolean;
  readonly keepParent?: boolean;
  readonly now?: boolean;
  readonly archive?: string;
}

/** How long the rows are archived, if they are. */
function archiveTime({ config }: Engine, schema: Schema, flag: string | undefined): number | undefined {
  const milliseconds = flag === undefined ? configuredArchive(config, schema) : parseDuration(flag, "--archive");
  if (milliseconds === 0) throw usageError("invalid_duration", "--archive: Must be longer than zero");
  return milliseconds;
}

/** Prints a result together with its archive. */
async function conclude(
  session: Session,
  { db }: Engine,
  result: ForegroundResult,
  isArchived: boolean,
  text: string,
): Promise<void> {
  const archive = result.id && isArchived ? await findArchive(db, { kind: "drain", id: result.id }) : undefined;
  session.print(
    { ...result, archive },
    sections(text, archiveText(archive) ?? (result.id && `Its receipt: pg-drain show ${result.id}`)),
  );
}

/** A partition's name for the same rows must not get around a delay. */
function refuseDelayed({ parents }: Config, { graph, tableOf }: Schema, subject: string): void {
  for (const [name, { delay }] of Object.entries(parents)) {
    if (!delay || !overlaps(wholeTable(tableOf(name)), graph.root)) continue;
    throw refusal(`drain ${subject}`, [finding("has_delay", { parent: name, delay: duration(delay / 1000) })]);
  }
}

/** Comes before the question: once the parent has gone, nothing leads to the rows that stay. */
async function warnOfUnlinked(session: Session, db: Database, schema: Schema): Promise<Finding[]> {
  const findings = await db.readAtLength((tx) => undecidedFindings(tx, schema));
  warn(session.logger, findings);
  return findings;
}

export async function run(session: Session, table: string, words: string[], options: RunOptions): Promise<void> {
  const isBulk = choosesMany(words, options, true);
  const engine = await session.engine(options);
  if ((await installation(engine)) !== "absent") {
    session.requireConfigChoice(
      "This database uses pg-drain, and without its configuration no guard or hook would apply.",
    );
  }
  const schema = await engine.schema({ table: [table] });
  await (isBulk
    ? runMany(session, engine, schema, table, options)
    : runOne(session, engine, schema, { table, words }, options));
}

async function runOne(
  session: Session,
  engine: Engine,
  schema: Schema,
  { table, words }: { table: string; words: string[] },
  { yes, ifExists, keepParent, now, archive }: RunOptions,
): Promise<void> {
  const archiveMs = archiveTime(engine, schema, archive);
  const key = parseKey(schema.graph.root.table, words);
  await checkKey(engine.db, schema.graph.root.table, key);
  const root = parentRoot(schema, key);
  if (!now) refuseDelayed(engine.config, schema, root.description);
  const findings = await warnOfUnlinked(session, engine.db, schema);
  const name = printable(root.description);
  const workload = drainWorkload(schema, key);

  await session.confirm(yes, async () => {
    const tables = new Set([...schema.graph.doomed].map(({ label }) => label)).size;
    const rows = await estimateDeleted(engine.db, workload);
    const size = rows ? ` (about ${counted(rows, "row")} in up to ${counted(tables, "table")})` : "";
    return `Delete ${keepParent ? `everything below ${name}` : `${name} and everything below it`}${size}${await forHowLong(engine, schema, archiveMs)}?`;
  });

  const result = await toTheEnd(session, engine, schema, { name, workload, halfEmptied, archiveMs }, (options) =>
    drainInForeground(engine, { table, key }, { ...options, ifExists, keepParent, archiveMs }),
  );
  const outcome = keepParent ? `Emptied ${name}, and kept it.` : `Drained ${name}.`;
  await conclude(
    session,
    engine,
    { ...result, ...(findings.length > 0 && { findings }) },
    !!archiveMs,
    sections(rowsChanged(result) > 0 ? outcome : `Nothing to delete for ${name}.`, progressText(result)),
  );
}

async function runMany(
  session: Session,
  engine: Engine,
  schema: Schema,
  table: string,
  options: RunOptions,
): Promise<void> {
  const { label } = schema.graph.root.table;
  if (!options.now) refuseDelayed(engine.config, schema, `rows of ${label}`);
  const archiveMs = archiveTime(engine, schema, options.archive);
  const { job, counts, choice, recheck } = await bulkJob(engine, schema, table, options);
  warn(session.logger, recheck.findings);
  const findings = [...recheck.findings, ...(await warnOfUnlinked(session, engine.db, schema))];
  const name = `${counted(counts.matchedRows, "row")} of ${printable(label)}`;
  await session.confirm(
    options.yes,
    async () =>
      `${bulkText(counts)}${recheck.caveat} Delete ${name} and everything below${await forHowLong(engine, schema, archiveMs)}?`,
  );

  const facts = { ...counts, unmatchedRows: 0, skippedByKey: {}, ...(findings.length > 0 && { findings }) };
  const afterCommit = ({ state }: BatchReport): void => {
    facts.unmatchedRows = unmatchedInBulk(state);
  };
  const workload = bulkWorkload(schema, () => job);
  const result = await toTheEnd(
    session,
    engine,
    schema,
    { name, workload, halfEmptied: halfEmptiedInBulk, archiveMs, afterCommit },
    (each) => bulkInForeground(engine, job, { ...each, archiveMs, counts, choice }),
  ).catch((error) => {
    if (!(error instanceof DrainError) || !error.progress) throw error;
    if (!session.wantsJson) console.log(`${bulkText(facts)}\n`);
    Object.assign(error.progress, facts, error instanceof RowsSkipped && { skippedByKey: error.skippedByKey });
    throw error;
  });
  await conclude(
    session,
    engine,
    { ...result, ...facts },
    !!archiveMs,
    sections(bulkText(facts), progressText(result)),
  );
}

interface Subject {
  readonly name: string;
  readonly workload: Workload;
  readonly archiveMs?: number;
  halfEmptied(state: SavedState): string[];
  afterCommit?(batch: BatchReport): void;
}

/** Shows the progress of `work`, and stops it at Ctrl-C. */
async function toTheEnd(
  session: Session,
  engine: Engine,
  { graph }: Schema,
  subject: Subject,
  work: (options: ForegroundOptions) => Promise<ForegroundResult>,
): Promise<ForegroundResult> {
  const signal = session.interruption();
  const { label: table } = graph.root.table;
  const meter = reportProgress(session.logger.child({ table }), engine, { table, workload: subject.workload });
  const afterCommit = (batch: BatchReport, seconds: number): void => {
    subject.afterCommit?.(batch);
    meter.afterCommit?.(batch, seconds);
  };
  const observer = { ...meter, afterCommit };
  const result = await work({ signal, observer, goOn: () => !signal.aborted }).finally(meter.end);
  if (result.status === "completed") return result;
  const undo = subject.archiveMs ? ` To undo it: pg-drain restore ${result.id}` : "";
  const message = `Stopped after a batch. Run the same command again to finish ${subject.name}.${undo}`;
  const progress = progressOf(result, [...result.partialRows, ...subject.halfEmptied(result.state)]);
  throw Object.assign(new DrainError("failed", "interrupted", message), { progress: { ...progress, id: result.id } });
}
