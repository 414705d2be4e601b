import type { Graph, Lane } from "../../catalog/graph.ts";
import type { Table } from "../../catalog/types.ts";

/** Whether a plain DELETE below the root is safe to try: its SET NULL must not reach a row that is itself doomed. */
export function canTry(graph: Graph, leaf: Table): boolean {
  return (
    graph.serverCascades(leaf) && !graph.keysBelow(leaf).some((key) => key.role === "rewrite" && graph.canBeDoomed(key))
  );
}

/** Whether a page of this lane is one plain statement, which needs no list of its rows. */
export function isPlain(graph: Graph, { key, leaf }: Lane): boolean {
  return key.role === "clear" || (key.role === "cascade" && canTry(graph, leaf));
}
