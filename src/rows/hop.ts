import { bare, from, fromLeaf, matches } from "../catalog/expressions.ts";
import { isIndexed } from "../catalog/indexes.ts";
import type { Column, Key, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import { atRows, makeRow, type Row } from "./row.ts";
import { rowReader } from "./select.ts";

/** `child` points at `parent` through `key`. */
export interface Edge {
  readonly key: Key;
  readonly child: Row;
  readonly parent: Row;
}

export interface Hop {
  readonly key: Key;
  /** The side of the key to find; `rows` are on the other. */
  readonly toward: "child" | "parent";
  readonly leaf: Table;
  readonly rows: readonly Row[];
  readonly limit?: number;
  /** Where the key leads back into `leaf`, go on from the rows found, nearest first. */
  readonly repeat?: boolean;
}

function leadsBack({ key, toward, leaf }: Pick<Hop, "key" | "toward" | "leaf">): boolean {
  return key[toward].leaves.includes(leaf);
}

/** Follows one key from some rows of one table. */
export async function hop(tx: Connection, request: Hop): Promise<Edge[]> {
  const { key, toward, leaf, rows, limit } = request;
  if (rows.length === 0) return [];
  const first = hopQuery(request, atRows(rows));
  const query =
    request.repeat && leadsBack(request)
      ? sql`WITH RECURSIVE pgdrain_found (near_ctid, near_xmin, far_table, far_ctid, far_xmin) AS (
              ${first} UNION
              SELECT next.* FROM pgdrain_found, LATERAL (${hopQuery(request, raw("ctid = pgdrain_found.far_ctid"))}) next
              WHERE pgdrain_found.far_table = ${leaf.oid})
            SELECT * FROM pgdrain_found`
      : first;
  const found = await tx.rows<[string, string, string, string, string]>(sql`${query} LIMIT ${limit ?? null}`);
  const readFar = rowReader(key[toward]);
  return found.map(([nearCtid, nearXmin, oid, ctid, xmin]): Edge => {
    const [near, far] = [makeRow(leaf, nearCtid, nearXmin), readFar(oid, ctid, xmin)];
    return toward === "child" ? { key, child: far, parent: near } : { key, child: near, parent: far };
  });
}

// Each side stands in a subquery of its own, so that a link's `where` sees its table's columns and no others.
function hopQuery({ key, toward, leaf, limit }: Hop, start: Sql): Sql {
  const nearSide = toward === "child" ? "parent" : "child";
  const filter = (side: "child" | "parent"): Sql => condition(side === "child" ? key.where : undefined);
  const nearColumns = key.pairs.map((pair, i) => raw(`${pair[nearSide].sqlName} AS pgdrain_${i}`));
  const near = (_: Column, i: number): Sql => raw(`pgdrain_near.pgdrain_${i}`);
  const match = matches(key, toward === "child" ? { child: bare, parent: near } : { child: near, parent: bare });
  // OFFSET 0 keeps the join a loop of index lookups. Without an index, one hashed scan is the better plan.
  const hasIndex =
    toward === "child" ? key.child.leaves.every((child) => isIndexed(key, child)) : key.origin !== "link";
  return sql`
    SELECT pgdrain_near.pgdrain_ctid, pgdrain_near.pgdrain_xmin, pgdrain_far.*
    FROM (SELECT ctid AS pgdrain_ctid, xmin AS pgdrain_xmin, ${join(nearColumns, ", ")}
          FROM ${fromLeaf(leaf, key[nearSide])} WHERE ${start} AND ${filter(nearSide)} OFFSET 0) pgdrain_near,
    LATERAL (SELECT tableoid AS pgdrain_table, ctid AS pgdrain_address, xmin AS pgdrain_version FROM ${from(key[toward])}
             WHERE ${match} AND ${filter(toward)} ${hasIndex ? sql`LIMIT ${limit ?? null} OFFSET 0` : raw("")}) pgdrain_far`;
}
