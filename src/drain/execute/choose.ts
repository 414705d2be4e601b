import { canBlock } from "../../catalog/foreign-keys.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { Table } from "../../catalog/types.ts";
import { tablesOf } from "../../rows/select.ts";
import { byCascade } from "./cascade.ts";
import type { Executor, OpenBatch } from "./executor.ts";
import { bySets, bySetsAsReplica } from "./sets.ts";

/** The one place that decides how a batch deletes its rows. */
export function chooseExecutor(graph: Graph, batch: OpenBatch): Executor {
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
    deleted.some(({ tombstone }) => tombstone && (capture || anchor || batch.reads?.locksFirst)) ||
    (isPart && (hasBlockers || deleted.some(rewritesDoomed)));

  // Where a whole cascade has blocking rows, the server is the judge of whether they go in time.
  const gains =
    isFast &&
    deleted.some((physical) => graph.foreignKeysTo(physical).length > 0) &&
    !deleted.some((physical) => graph.reachesTrigger(physical)) &&
    (needsSets || !hasBlockers);
  if (gains) return bySetsAsReplica;
  return needsSets || capture?.needsWalk(batch) ? bySets : byCascade;
}

export const execute: Executor = (tx, graph, batch, path) => chooseExecutor(graph, batch)(tx, graph, batch, path);
