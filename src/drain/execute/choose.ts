import { canBlock } from "../../catalog/foreign-keys.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { tablesOf } from "../../rows/select.ts";
import { canKeepValues } from "../../rows/write.ts";
import type { AncestorPath } from "../batch/anchor.ts";
import type { OpenBatch } from "../batch/capture.ts";
import type { Executed } from "../batch/types.ts";
import { byCascade } from "./cascade.ts";
import { bySets } from "./sets.ts";

/**
 * The one place that decides how a batch deletes its rows. As `replica` it goes level by level with the server's foreign
 * key triggers off, so that a foreign key costs one statement and not one a row.
 */
export function methodOf(graph: Graph, batch: OpenBatch): "cascade" | "levels" | "replica" {
  const { changes, anchor, hasBlockers, capture, isFast } = batch;
  const deleted = changes.flatMap(({ rows, action }) => (action === "delete" ? tablesOf(rows) : []));
  // A part of a drain must not update, or stop at, a row that the whole would have deleted first.
  const isPart = !!anchor?.path.length;
  const rewritesDoomed = (physical: Table): boolean =>
    graph
      .below(physical)
      .foreignKeys.some((foreignKey) => foreignKey.role === "rewrite" && graph.canBeDoomed(foreignKey));
  const needsSets =
    changes.some(({ action }) => action !== "delete" && canBlock(action)) ||
    deleted.some((physical) => !graph.serverCascades(physical)) ||
    // Only locked rows can be copied first, or show that a trigger has passed one over.
    deleted.some(
      (table) => table.tombstone && (capture || anchor || batch.reads?.locksFirst || canKeepValues(table)),
    ) ||
    (isPart && (hasBlockers || deleted.some(rewritesDoomed)));

  // Where a whole cascade has blocking rows, the server is the judge of whether they go in time.
  const gains =
    isFast &&
    deleted.some((physical) => graph.foreignKeysTo(physical).length > 0) &&
    !deleted.some((physical) => graph.reachesTrigger(physical)) &&
    (needsSets || !hasBlockers);
  if (gains) return "replica";
  return needsSets || capture?.needsWalk(batch) ? "levels" : "cascade";
}

export async function execute(tx: Connection, graph: Graph, batch: OpenBatch, path?: AncestorPath): Promise<Executed> {
  const method = methodOf(graph, batch);
  return method === "cascade"
    ? byCascade(tx, batch)
    : bySets(tx, graph, { ...batch, isFast: method === "replica" }, path);
}
