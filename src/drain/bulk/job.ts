import type { Schema } from "../../catalog/load.ts";
import { condition } from "../../db/sql.ts";
import type { Listed } from "../lists/key-range.ts";
import type { ListedKeys } from "../lists/keys.ts";

/** Many rows of one table, to delete as one job. */
export interface BulkJob {
  /** As in SQL. */
  readonly table: string;
  readonly keys: ListedKeys;
  /** A listed row that no longer meets this is no longer meant. */
  readonly where?: string;
  /** Stands in for the table's guard, where it has none. */
  readonly guard?: string;
}

export function listedBy({ graph, parentSettings }: Schema, job: BulkJob): Listed {
  const text = parentSettings?.where ?? job.guard;
  const guard = { condition: condition(text), text: text ?? "it is on the list" };
  return { source: graph.root, keys: job.keys, where: condition(job.where), guard };
}
