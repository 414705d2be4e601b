import { configuredArchive, findArchive } from "../../archive/archives.ts";
import type { Schema } from "../../catalog/load.ts";
import { parseDuration } from "../../config/duration.ts";
import { RowsSkipped } from "../../drain/bulk/skipped.ts";
import { halfEmptiedInBulk, unmatchedInBulk } from "../../drain/bulk/state.ts";
import { progressOf, rowsChanged } from "../../drain/counts.ts";
import { halfEmptied } from "../../drain/drain.ts";
import type { Engine } from "../../drain/engine.ts";
import { drainWorkload } from "../../drain/forecast/workloads.ts";
import type { BatchReport, Counts, SavedState } from "../../drain/types.ts";
import { DrainError, type Finding, refusal, usageError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import {
  bulkInForeground,
  drainInForeground,
  type ForegroundOptions,
  type ForegroundResult,
} from "../../foreground/drain.ts";
import { undecidedFindings } from "../../plan/undecided.ts";
import { checkKey } from "../../rows/parent.ts";
import { parentRoot } from "../../rows/root.ts";
import { archiveText } from "../output/archive-text.ts";
import { type BulkCounts, bulkText, duration, printable, progressText, sections } from "../output/format.ts";
import { reportProgress, warn } from "../output/progress.ts";
import type { EngineFlags, Session } from "../session.ts";
import { askedOfMany, bulkJob, type ChoiceOptions, choosesMany } from "./choice.ts";
import { parseKey } from "./keys.ts";
import { type Asked, drainQuestion } from "./question.ts";

interface RunOptions extends ChoiceOptions, EngineFlags {
  readonly yes?: boolean;
  readonly ifExists?: boolean;
  readonly keepParent?: boolean;
  readonly now?: boolean;
  readonly archive?: string;
}

/** How long the rows are archived, if they are. */
function archiveTime(schema: Schema, flag: string | undefined): number | undefined {
  const milliseconds = flag === undefined ? configuredArchive(schema) : parseDuration(flag, "--archive");
  if (milliseconds === 0) throw usageError("invalid_duration", "--archive: Must be longer than zero");
  return milliseconds;
}

/** A partition's name for the same rows must not get around a delay. */
function refuseDelayed(schema: Schema, subject: string): void {
  for (const { name, settings } of schema.parents) {
    const { delay } = settings;
    if (!delay) continue;
    throw refusal(`drain ${subject}`, [finding("has_delay", { parent: name, delay: duration(delay / 1000) })]);
  }
}

/** What `run` is to delete: one row, or a bulk job's. */
interface Subject extends Asked {
  readonly warnings?: readonly Finding[];
  /** Further fields of the result. */
  readonly facts?: Partial<BulkCounts>;
  work(options: ForegroundOptions): Promise<ForegroundResult>;
  halfEmptied(state: SavedState): string[];
  summary(result: Counts): string;
}

export async function run(session: Session, table: string, words: string[], options: RunOptions): Promise<void> {
  const isBulk = choosesMany(words, options, true);
  const { engine, schema } = await session.open(table, "no guard or hook would apply", options);
  const archiveMs = archiveTime(schema, options.archive);
  const subject = await (isBulk
    ? manyRows(engine, schema, table, options)
    : oneRow(engine, schema, table, words, options));

  // Before the question: once the parent has gone, nothing leads to the rows that stay.
  const undecided = await engine.db.readAtLength((tx) => undecidedFindings(tx, schema));
  const findings = [...(subject.warnings ?? []), ...undecided];
  warn(session.logger, findings);
  await session.confirm(options.yes, () => drainQuestion(engine.db, schema, subject, { ...options, archiveMs }));

  const facts = (): object => ({ ...subject.facts, ...(findings.length > 0 && { findings }) });
  const result = await toTheEnd(session, engine, schema, subject, archiveMs).catch((error) => {
    if (!isBulk || !(error instanceof DrainError) || !error.progress) throw error;
    if (!session.wantsJson) console.log(`${subject.summary(error.progress)}\n`);
    Object.assign(error.progress, facts(), error instanceof RowsSkipped && { skippedByKey: error.skippedByKey });
    throw error;
  });
  const archive = result.id && archiveMs ? await findArchive(engine.db, { kind: "drain", id: result.id }) : undefined;
  const record = archiveText(archive) ?? (result.id && `Its receipt: pg-drain show ${result.id}`);
  session.print({ ...result, ...facts(), archive }, sections(subject.summary(result), progressText(result), record));
}

async function oneRow(
  engine: Engine,
  schema: Schema,
  table: string,
  words: string[],
  { ifExists, keepParent, now }: RunOptions,
): Promise<Subject> {
  const key = parseKey(schema.graph.root.table, words);
  await checkKey(engine.db, schema.graph.root.table, key);
  const { description } = parentRoot(schema, key);
  if (!now) refuseDelayed(schema, description);
  const name = printable(description);
  const outcome = keepParent ? `Emptied ${name}, and kept it.` : `Drained ${name}.`;
  return {
    name,
    parents: 1,
    workload: drainWorkload(schema, key),
    work: (options) => drainInForeground(engine, { table, key }, { ...options, ifExists, keepParent }),
    halfEmptied,
    summary: (result) => (rowsChanged(result) > 0 ? outcome : `Nothing to delete for ${name}.`),
  };
}

async function manyRows(engine: Engine, schema: Schema, table: string, options: RunOptions): Promise<Subject> {
  if (!options.now) refuseDelayed(schema, `rows of ${schema.graph.root.table.label}`);
  const { job, counts, choice, recheck } = await bulkJob(engine, schema, table, options);
  const facts = { ...counts, unmatchedRows: 0, skippedByKey: {} };
  return {
    ...askedOfMany(schema, job, counts, recheck),
    warnings: recheck.findings,
    facts,
    work({ observer, ...others }): Promise<ForegroundResult> {
      const afterCommit = (batch: BatchReport, seconds: number): void => {
        facts.unmatchedRows = unmatchedInBulk(batch.state);
        observer?.afterCommit?.(batch, seconds);
      };
      return bulkInForeground(engine, job, { ...others, observer: { ...observer, afterCommit }, counts, choice });
    },
    halfEmptied: halfEmptiedInBulk,
    summary: () => bulkText(facts),
  };
}

/** Shows the progress of the work, and stops it at Ctrl-C. */
async function toTheEnd(
  session: Session,
  engine: Engine,
  { graph }: Schema,
  subject: Subject,
  archiveMs: number | undefined,
): Promise<ForegroundResult> {
  const signal = session.interruption();
  const { label: table } = graph.root.table;
  const observer = reportProgress(session.logger.child({ table }), engine, { table, workload: subject.workload });
  const result = await subject.work({ signal, observer, archiveMs, goOn: () => !signal.aborted }).finally(observer.end);
  if (result.status === "completed") return result;
  const undo = archiveMs ? ` To undo it: pg-drain restore ${result.id}` : "";
  const message = `Stopped after a batch. Run the same command again to finish ${subject.name}.${undo}`;
  const progress = progressOf(result, [...result.partialRows, ...subject.halfEmptied(result.state)]);
  throw Object.assign(new DrainError("failed", "interrupted", message), { progress: { ...progress, id: result.id } });
}
