import type { Graph } from "../catalog/graph.ts";
import { overlaps } from "../catalog/tables.ts";
import type { Connection } from "../db/connection.ts";
import type { Expiry } from "../retention/policy.ts";
import { hasSideEffects, isImmutable, reads } from "../retention/shifting.ts";

/**
 * Whether only the application can change what a condition says of a row. Then a bulk job checks it again as each row
 * goes. Any other condition could turn false through the job's own deletes, where a plain DELETE would go on.
 */
export async function holdsStill(tx: Connection, graph: Graph, where: string): Promise<boolean> {
  const filter: Expiry = { setting: "--where", source: graph.root, where };
  const clearsItsColumn = graph.foreignKeys.some(
    ({ child, setColumns }) => overlaps(child, graph.root) && setColumns.some((column) => reads(filter, column)),
  );
  return !hasSideEffects(graph) && !clearsItsColumn && isImmutable(tx, graph.root, where);
}
