import { cheapestForm, ownChangeRead } from "../../catalog/conditions.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { Schema } from "../../catalog/load.ts";
import type { Table } from "../../catalog/types.ts";
import { digest } from "../../config/digest.ts";
import type { Database } from "../../db/database.ts";
import { type Choice, chooseRows } from "../../drain/bulk/choose.ts";
import type { BulkJob } from "../../drain/bulk/job.ts";
import type { Engine } from "../../drain/engine.ts";
import { bulkWorkload } from "../../drain/forecast/workloads.ts";
import { keysInMemory } from "../../drain/lists/keys.ts";
import { type Finding, usageError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { type BulkCounts, bulkText, counted, printable } from "../output/format.ts";
import type { Asked } from "./question.ts";

export interface ChoiceOptions {
  readonly where?: string;
  readonly keysFrom?: string;
}

/** Says whether the options choose the rows, and not keys on the command line. */
export function choosesMany(words: readonly string[], { where, keysFrom }: ChoiceOptions, needsRows: boolean): boolean {
  const isBulk = where !== undefined || keysFrom !== undefined;
  if (isBulk ? words.length === 0 : words.length > 0 || !needsRows) return isBulk;
  const hint = isBulk ? " Quote a condition that holds spaces." : "";
  throw usageError("invalid_usage", `Say which rows in one way: by key, with --where or with --keys-from.${hint}`);
}

export async function readChoice(db: Database, table: Table, { where, keysFrom = "" }: ChoiceOptions): Promise<Choice> {
  return where === undefined ? (await import("./key-file.ts")).readKeyFile(db, table, keysFrom) : { where };
}

interface Recheck {
  /** What each batch checks again. */
  readonly where?: string;
  readonly findings: Finding[];
}

/** A condition that the job itself can make false is not checked again: that would leave rows which a DELETE removes. */
export async function recheckOf(db: Database, graph: Graph, { where }: ChoiceOptions): Promise<Recheck> {
  if (where === undefined) return { findings: [] };
  const changed = await db.readAtLength((tx) => ownChangeRead(tx, graph, where));
  if (changed) return { findings: [finding("list_is_final", { changed })] };
  return { where: await db.readAtLength((tx) => cheapestForm(tx, graph.root, where)), findings: [] };
}

/** A bulk job, for a question. Listed rows that are not checked again go even if they change meanwhile. */
export function askedOfMany(schema: Schema, job: BulkJob, counts: Partial<BulkCounts>, { findings }: Recheck): Asked {
  const caveat = findings.length > 0 ? " The list is final: a row goes even if it stops matching." : "";
  return {
    name: `${counted(job.keys.count, "row")} of ${printable(schema.graph.root.table.label)}`,
    parents: job.keys.count,
    workload: bulkWorkload(schema, () => job),
    preface: bulkText(counts) + caveat,
  };
}

/** Lists the rows now, for a job in this process. `name` is what the schema was loaded by, and so is known under. */
export async function bulkJob(
  { db }: Engine,
  { graph }: Schema,
  name: string,
  options: ChoiceOptions,
): Promise<{ job: BulkJob; counts: Omit<BulkCounts, "skippedByKey">; choice: string; recheck: Recheck }> {
  const { table } = graph.root;
  const given = await readChoice(db, table, options);
  const choice = digest("where" in given ? given : given.lists.map(({ keys }) => digest(keys.toString("base64"))));
  const { lists, ...counts } = await chooseRows(db, graph.root, given);
  const recheck = await recheckOf(db, graph, options);
  return { job: { table: name, keys: keysInMemory(lists), where: recheck.where }, counts, choice, recheck };
}
