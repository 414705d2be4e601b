import { cheapestForm, ownChangeRead } from "../../catalog/conditions.ts";
import type { Schema } from "../../catalog/load.ts";
import type { Column, Table } from "../../catalog/types.ts";
import type { Database } from "../../db/database.ts";
import { type Choice, type Chosen, chooseRows } from "../../drain/bulk/choose.ts";
import type { BulkJob } from "../../drain/bulk/job.ts";
import { bulkWorkload } from "../../drain/forecast/workloads.ts";
import { keysInMemory } from "../../drain/lists/keys.ts";
import { type Finding, usageError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { bulkText, counted, printable } from "../output/format.ts";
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

/** The rows of a bulk job, as they have been listed. */
export interface Listed extends Asked, Chosen {
  readonly job: BulkJob;
  readonly findings: Finding[];
}

/** `name` is what the schema was loaded by, and so is known under. */
export async function listChoice(
  db: Database,
  schema: Schema,
  name: string,
  choice: Choice,
  columns?: readonly Column[],
): Promise<Listed> {
  const { graph } = schema;
  const chosen = await chooseRows(db, graph.root, choice, columns && (() => columns));
  const given = "where" in choice ? choice.where : undefined;
  // A condition that the job itself can make false is not checked again: that would leave rows which a DELETE removes.
  const changed = given && (await db.readAtLength((tx) => ownChangeRead(tx, graph, given)));
  const where = given && !changed ? await db.readAtLength((tx) => cheapestForm(tx, graph.root, given)) : undefined;
  const job = { table: name, keys: keysInMemory(chosen.lists), where };
  return {
    ...chosen,
    job,
    findings: changed ? [finding("list_is_final", { changed })] : [],
    name: `${counted(chosen.matchedRows, "row")} of ${printable(graph.root.table.label)}`,
    parents: chosen.matchedRows,
    workload: bulkWorkload(schema, () => job),
    preface: bulkText(chosen) + (changed ? " The list is final: a row goes even if it stops matching." : ""),
  };
}
