import { configuredArchive, findArchive } from "../../archive/archives.ts";
import type { Schema } from "../../catalog/load.ts";
import { parentsOver } from "../../catalog/load-bound.ts";
import { parseDuration } from "../../config/duration.ts";
import { RowsSkipped } from "../../drain/bulk/skipped.ts";
import { halfEmptiedInBulk, unmatchedInBulk } from "../../drain/bulk/state.ts";
import { progressOf, rowsChanged } from "../../drain/counts.ts";
import { halfEmptied } from "../../drain/drain.ts";
import type { Engine } from "../../drain/engine.ts";
import { estimateCounts, estimateDeleted, type Workload } from "../../drain/forecast/estimate.ts";
import { bulkWorkload, drainWorkload } from "../../drain/forecast/workloads.ts";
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
import { costAhead } from "../output/cost-text.ts";
import { type BulkCounts, bulkText, counted, duration, printable, progressText, sections } from "../output/format.ts";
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
function archiveTime(schema: Schema, flag: string | undefined): number | undefined {
  const milliseconds = flag === undefined ? configuredArchive(schema) : parseDuration(flag, "--archive");
  if (milliseconds === 0) throw usageError("invalid_duration", "--archive: Must be longer than zero");
  return milliseconds;
}

/** A partition's name for the same rows must not get around a delay. */
function refuseDelayed(schema: Schema, subject: string): void {
  for (const [name, { delay }] of parentsOver(schema)) {
    if (!delay) continue;
    throw refusal(`drain ${subject}`, [finding("has_delay", { parent: name, delay: duration(delay / 1000) })]);
  }
}

/** What `run` is to delete: one row, or a bulk job's. */
interface Subject {
  readonly name: string;
  readonly workload: Workload;
  readonly warnings?: readonly Finding[];
  /** Further fields of the result. */
  readonly facts?: Partial<BulkCounts>;
  question(): Promise<string>;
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
  await session.confirm(options.yes, async () => {
    const counts = await estimateCounts(engine.db, subject.workload, schema.graph.root.table);
    const cost = counts && (await costAhead(engine.db, { graphs: [schema.graph], isArchived: !!archiveMs }, counts));
    return sections(cost, `${await subject.question()}${await forHowLong(engine, schema, archiveMs)}?`);
  });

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
  const workload = drainWorkload(schema, key);
  const outcome = keepParent ? `Emptied ${name}, and kept it.` : `Drained ${name}.`;
  return {
    name,
    workload,
    async question(): Promise<string> {
      const tables = new Set([...schema.graph.doomed].map(({ label }) => label)).size;
      const rows = await estimateDeleted(engine.db, workload);
      const size = rows ? ` (about ${counted(rows, "row")} in up to ${counted(tables, "table")})` : "";
      if (schema.graph.root.table.tombstone && !keepParent)
        return `Blank ${name}, and delete everything below it${size}`;
      return `Delete ${keepParent ? `everything below ${name}` : `${name} and everything below it`}${size}`;
    },
    work: (options) => drainInForeground(engine, { table, key }, { ...options, ifExists, keepParent }),
    halfEmptied,
    summary: (result) => (rowsChanged(result) > 0 ? outcome : `Nothing to delete for ${name}.`),
  };
}

async function manyRows(engine: Engine, schema: Schema, table: string, options: RunOptions): Promise<Subject> {
  const { label, tombstone } = schema.graph.root.table;
  if (!options.now) refuseDelayed(schema, `rows of ${label}`);
  const { job, counts, choice, recheck } = await bulkJob(engine, schema, table, options);
  const name = `${counted(counts.matchedRows, "row")} of ${printable(label)}`;
  const deed = tombstone ? `Blank ${name}, and delete everything below` : `Delete ${name} and everything below`;
  const facts = { ...counts, unmatchedRows: 0, skippedByKey: {} };
  return {
    name,
    workload: bulkWorkload(schema, () => job),
    warnings: recheck.findings,
    facts,
    question: async () => `${bulkText(counts)}${recheck.caveat} ${deed}`,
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
