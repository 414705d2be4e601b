import type { Reads } from "../../catalog/conditions.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { ForeignKey } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { waysTo } from "../../preflight/census.ts";
import { atCtids } from "../../rows/row.ts";
import { narrowed, type PhysicalSelection, tablesOf } from "../../rows/select.ts";
import { Walk } from "../../rows/walk.ts";
import { stepsOf, tooHeavy } from "../count.ts";
import type { AncestorPath } from "./anchor.ts";
import type { Batch, Change } from "./types.ts";

/**
 * A statement that waits for a lock goes on with its old snapshot, and misses what the holder has committed to other
 * rows. So where a condition reads other rows, a batch first locks its own, and those below them that the condition
 * reads. Only a later statement's verdict counts: the guard's, or that of the changes which this gives.
 */
export async function lockFirst(
  tx: Connection,
  graph: Graph,
  { changes, limits }: Batch,
  isRead: Reads,
  path: AncestorPath | undefined,
): Promise<readonly Change[]> {
  const read = graph.foreignKeys.filter(({ child }) => child.physicalTables.some(isRead));
  const ways = waysTo(graph, read);
  const tables = changes.flatMap(({ rows }) => tablesOf(rows));
  const canHideRows = tables.some((own) => isRead(own) || graph.foreignKeysTo(own).some((key) => ways.has(key)));

  // The root is locked already, and the rest of the path cannot take away what the guard would find.
  if (!canHideRows && path) {
    if (path.takesRoot) path.requireAllowed(tx);
    return changes;
  }
  const follows = (foreignKey: ForeignKey): boolean => ways.has(foreignKey) && foreignKey.role !== "protect";
  const own = stepsOf(changes).filter(({ foreignKey }) => foreignKey?.role !== "protect");
  const walk = new Walk(tx, graph, {
    limit: limits.rows,
    follows,
    repeats: ({ role }) => role === "cascade",
    manner: () => ({ action: "FOR UPDATE", lists: true, omitsKeys: true }),
  });
  if (!(await walk.start(own).toEnd())) throw await tooHeavy(tx, graph, walk);
  path?.requireAllowed(tx);

  return changes.map((change) => {
    if (path?.takesRoot || !own.some(({ rows }) => rows === change.rows)) return change;
    const locked = walk.levels[0]?.find(({ rows }) => rows === change.rows)?.sets ?? [];
    const place = atCtids(locked.flatMap(({ ctids }) => ctids));
    // A list of keys would be searched from its start for each row.
    const rows = { ...(change.rows as PhysicalSelection), where: change.recheck ?? change.rows.where };
    return { ...change, rows: narrowed(rows, place) };
  });
}
