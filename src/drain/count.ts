import type { Graph } from "../catalog/graph.ts";
import type { Connection } from "../db/connection.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import type { Step } from "../rows/level-query.ts";
import { rowsOf, uniqueRows } from "../rows/row.ts";
import { keyOfRow } from "../rows/select.ts";
import { DEEP, type Walk } from "../rows/walk.ts";
import { Rollback } from "./batch/rollback.ts";
import type { Change } from "./batch/types.ts";

const DEEP_CASCADE = 32;

function isRecursive({ foreignKey }: Step): boolean {
  return !!foreignKey && foreignKey.role !== "clear" && foreignKey.parent.table === foreignKey.child.table;
}

export function stepsOf(changes: readonly Change[]): Step[] {
  return changes.map(({ rows, action }) => ({ rows, foreignKey: action === "delete" ? undefined : action }));
}

/** For a walk that is too large. Going down a deep cascade row by row would take a walk a level, so it names a row far down. */
export async function tooHeavy(tx: Connection, graph: Graph, walk: Walk): Promise<Rollback> {
  const start = walk.levels[0]?.flatMap(({ sets }) => sets.flatMap(rowsOf)) ?? [];
  const lastSet = walk.found
    .findLast(({ foreignKey, sets }) => foreignKey?.role !== "clear" && sets.length > 0)
    ?.sets.at(-1);
  const last = lastSet && rowsOf(lastSet).at(-1);
  const leastDepth = Math.max(DEEP, Math.min(DEEP_CASCADE, walk.limit / 2));
  // A level can stand for many only along a foreign key that leads back into its own table.
  const mayBeDeep =
    walk.levels.length >= leastDepth ||
    walk.levels
      .slice(DEEP - 1)
      .flat()
      .some(isRecursive);
  if (!last || start.length !== 1 || !mayBeDeep) return new Rollback("too_many_rows");
  const ancestry = await traceAncestry(tx, graph, start, [last], { follows: ({ role }) => role !== "clear" });
  const path = uniqueRows(ancestry.pathsOf([last]));
  const farDown = path.length >= leastDepth && path[path.length >> 2];
  return new Rollback("too_many_rows", { shortcut: farDown ? await keyOfRow(tx, farDown) : undefined });
}
