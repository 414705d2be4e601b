import type { Schema } from "../../catalog/load.ts";
import type { Database } from "../../db/database.ts";
import { total } from "../../drain/counts.ts";
import { estimateCounts, type Workload } from "../../drain/forecast/estimate.ts";
import { drainWorkload } from "../../drain/forecast/workloads.ts";
import { unarchivedFindings } from "../../preflight/unarchived.ts";
import { parentRoot } from "../../rows/root.ts";
import { archiveCaveats } from "../output/archive-text.ts";
import { costAhead } from "../output/cost-text.ts";
import { counted, duration, printable, sections } from "../output/format.ts";

/** One row or many, as a question names them. */
export interface Asked {
  readonly name: string;
  readonly parents: number;
  readonly workload: Workload;
  /** What there is to say of how they were chosen. */
  readonly preface?: string;
}

export function askedOfKeys(schema: Schema, keys: readonly Record<string, string>[]): Asked {
  const [first = {}, second] = keys;
  const name = second
    ? `${keys.length} rows of ${schema.graph.root.table.label}`
    : parentRoot(schema, first).description;
  return { name: printable(name), parents: keys.length, workload: drainWorkload(schema, ...keys) };
}

/** For `run` and `enqueue`: what it costs, what goes, and whether that can be had back. */
export async function drainQuestion(
  db: Database,
  { graph }: Schema,
  { name, parents, workload, preface }: Asked,
  { archiveMs, keepParent, isQueued }: { archiveMs?: number; keepParent?: boolean; isQueued?: boolean },
): Promise<string> {
  const counts = await estimateCounts(db, workload, graph.root.table);
  const cost = counts && (await costAhead(db, { graphs: [graph], isArchived: !!archiveMs }, counts));
  const { tombstone } = graph.root.table;
  const rows = total(counts?.deletedByTable ?? {}) - (keepParent && !tombstone ? 1 : 0);
  const tables = new Set([...graph.doomed].map(({ label }) => label)).size;
  const size = rows > 0 ? ` (about ${counted(rows, "row")} in up to ${counted(tables, "table")})` : "";
  const below = `everything below ${parents === 1 ? "it" : "them"}`;
  const whole = tombstone ? `Blank ${name}, and delete ${below}` : `Delete ${name} and ${below}`;
  const deed = keepParent ? `Delete everything below ${name}` : whole;
  const howLong = archiveMs
    ? `, with an archive for ${duration(archiveMs / 1000)}${archiveCaveats(await unarchivedFindings(db, graph))}`
    : " for good";
  return sections(cost, preface, `${deed}${size}${howLong}${isQueued ? ", by way of the queue" : ""}?`);
}
