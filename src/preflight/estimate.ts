import { from, fromLeaf, pointsAt } from "../catalog/expressions.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Key, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import type { Root } from "../rows/root.ts";

/**
 * A guess at how many rows a drain deletes, from the planner's statistics alone: its estimate for the root's own
 * children, and for each table further down the same share as of the table above.
 */
export async function estimateRows(tx: Connection, graph: Graph, root: Root): Promise<number> {
  const leaves = [...graph.doomed];
  const sizes = await tx.rows<[string, string]>(sql`
    SELECT oid, greatest(reltuples, 1) FROM pg_class WHERE oid = ANY (${leaves.map(({ oid }) => oid)}::oid[])`);
  const sizeOf = new Map(sizes.map(([oid, rows]) => [oid, Number(rows)]));
  const size = (leaf: Table): number => sizeOf.get(leaf.oid) ?? 1;

  const directShare = async (key: Key, leaf: Table): Promise<number> => {
    const targets = raw(key.pairs.map(({ parent }) => parent.sqlName).join(", "));
    const [values = []] = await tx.rows(sql`SELECT ${targets} FROM ${from(root.source)} WHERE ${root.where}`);
    const where = pointsAt(key, ({ type }, i) => sql`${values[i] ?? null}::${raw(type)}`);
    const plan = await tx.value(sql`EXPLAIN (FORMAT JSON) SELECT FROM ${fromLeaf(leaf, key.child)} WHERE ${where}`);
    return JSON.parse(plan as string)[0].Plan["Plan Rows"] / size(leaf);
  };

  const shares = new Map<Table, number>();
  for (const leaf of leaves) {
    for (const key of graph.keysFrom(leaf).filter(({ role }) => role === "cascade")) {
      const inherited = Math.max(0, ...key.parent.leaves.map((parent) => shares.get(parent) ?? 0));
      const share = key.parent.table === root.source.table ? await directShare(key, leaf) : inherited;
      shares.set(leaf, Math.min(1, Math.max(share, shares.get(leaf) ?? 0)));
    }
  }
  return Math.round([...shares].reduce((rows, [leaf, share]) => rows + share * size(leaf), 1));
}
