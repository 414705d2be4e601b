import { configuredArchive, findArchive } from "../../archive/archives.ts";
import type { Schema } from "../../catalog/load.ts";
import { digest } from "../../config/digest.ts";
import { parseDuration } from "../../config/duration.ts";
import type { Choice } from "../../drain/bulk/choose.ts";
import { RowsSkipped } from "../../drain/bulk/skipped.ts";
import { unmatchedInBulk } from "../../drain/bulk/state.ts";
import { progressOf, rowsChanged } from "../../drain/counts.ts";
import type { BatchReport, Counts } from "../../drain/types.ts";
import { DrainError, refusal, usageError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { bulkInForeground, drainInForeground, type ForegroundResult } from "../../foreground/drain.ts";
import { undecidedFindings } from "../../plan/undecided.ts";
import { checkKey } from "../../rows/parent.ts";
import { parentRoot } from "../../rows/root.ts";
import { archiveText } from "../output/archive-text.ts";
import { bulkText, duration, progressText, sections } from "../output/format.ts";
import { reportProgress, warn } from "../output/progress.ts";
import type { EngineFlags, Session } from "../session.ts";
import { type ChoiceOptions, choosesMany, listChoice, readChoice } from "./choice.ts";
import { parseKey } from "./keys.ts";
import { askedOfKeys, drainQuestion } from "./question.ts";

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

export async function run(session: Session, table: string, words: string[], options: RunOptions): Promise<void> {
  const { ifExists, keepParent } = options;
  const isBulk = choosesMany(words, options, true);
  const { engine, schema } = await session.open(table, "no guard or hook would apply", options);
  const { db } = engine;
  const parent = schema.graph.root.table;
  const archiveMs = archiveTime(schema, options.archive);
  const key = isBulk ? {} : parseKey(parent, words);
  if (!isBulk) await checkKey(db, parent, key);
  if (!options.now) refuseDelayed(schema, isBulk ? `rows of ${parent.label}` : parentRoot(schema, key).description);
  const choice = isBulk ? await readChoice(db, parent, options) : undefined;
  const bulk = choice && { ...(await listChoice(db, schema, table, choice)), choice: digestOf(choice) };
  const asked = bulk ?? askedOfKeys(schema, [key]);

  // Before the question: once the parent has gone, nothing leads to the rows that stay.
  const findings = [...(bulk?.findings ?? []), ...(await db.readAtLength((tx) => undecidedFindings(tx, schema)))];
  warn(session.logger, findings);
  await session.confirm(options.yes, () => drainQuestion(db, schema, asked, { keepParent, archiveMs }));

  const counts = bulk && { matchedRows: bulk.matchedRows, missingKeys: bulk.missingKeys, unmatchedRows: 0 };
  const facts = (): object => ({ ...(counts && { ...counts, skippedByKey: {} }), ...(findings[0] && { findings }) });
  const signal = session.interruption();
  const logger = session.logger.child({ table: parent.label });
  const report = reportProgress(logger, engine, { table: parent.label, workload: asked.workload });
  const afterCommit = (batch: BatchReport, seconds: number): void => {
    if (counts) counts.unmatchedRows = unmatchedInBulk(batch.state);
    report.afterCommit(batch, seconds);
  };
  const how = { signal, archiveMs, observer: { ...report, afterCommit }, goOn: () => !signal.aborted };
  try {
    const work = bulk
      ? bulkInForeground(engine, bulk, how)
      : drainInForeground(engine, { table, key }, { ...how, ifExists, keepParent });
    const result = await work.finally(report.end);
    if (result.status !== "completed") throw interrupted(result, asked.name, !!archiveMs);

    const archive = result.id && archiveMs ? await findArchive(db, { kind: "drain", id: result.id }) : undefined;
    const record = archiveText(archive) ?? (result.id && `Its receipt: pg-drain show ${result.id}`);
    const summary = counts ? bulkText(counts) : outcomeText(result, asked.name, !!keepParent);
    session.print({ ...result, ...facts(), archive }, sections(summary, progressText(result), record));
  } catch (error) {
    if (!counts || !(error instanceof DrainError) || !error.progress) throw error;
    if (!session.wantsJson) console.log(`${bulkText(counts)}\n`);
    Object.assign(error.progress, facts(), error instanceof RowsSkipped && { skippedByKey: error.skippedByKey });
    throw error;
  }
}

/** Tells whether two jobs chose their rows in the same way. */
function digestOf(choice: Choice): string {
  return digest("where" in choice ? choice : choice.lists.map(({ keys }) => digest(keys.toString("base64"))));
}

function outcomeText(result: Counts, name: string, keepParent: boolean): string {
  if (rowsChanged(result) === 0) return `Nothing to delete for ${name}.`;
  return keepParent ? `Emptied ${name}, and kept it.` : `Drained ${name}.`;
}

function interrupted(result: ForegroundResult, name: string, isArchived: boolean): DrainError {
  const undo = isArchived ? ` To undo it: pg-drain restore ${result.id}` : "";
  const message = `Stopped after a batch. Run the same command again to finish ${name}.${undo}`;
  const progress = { ...progressOf(result, result.partialRows), id: result.id };
  return Object.assign(new DrainError("failed", "interrupted", message), { progress });
}
