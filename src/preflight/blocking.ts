import { from } from "../catalog/expressions.ts";
import { canBlock } from "../catalog/foreign-keys.ts";
import { isIndexed } from "../catalog/indexes.ts";
import type { Schema } from "../catalog/load.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { findParents } from "../rows/references.ts";
import { describeRow, type Row, uniqueRows } from "../rows/row.ts";
import { keyOfRow } from "../rows/select.ts";
import { lingering } from "./firing-order.ts";
import { detachAdvice, followAdvice } from "./follow.ts";
import { rehearseUpdate } from "./rehearse-update.ts";

const SMALL_TABLE_BYTES = 2 ** 20;

/** A query for whether any row may hold this foreign key. Without an index, only a small table is looked into. */
export function mayHaveRowsQuery(foreignKey: ForeignKey): Sql {
  if (!canBlock(foreignKey)) return sql`SELECT EXISTS (SELECT FROM ${from(foreignKey.child)})`;
  const unindexed = foreignKey.child.physicalTables
    .filter((physical) => !isIndexed(foreignKey, physical))
    .map(({ oid }) => oid);
  const isSet = join(
    foreignKey.pairs.map(({ child }) => raw(`${child.sqlName} IS NOT NULL`)),
    " AND ",
  );
  return sql`
    SELECT CASE WHEN (SELECT sum(pg_relation_size(oid)) FROM unnest(${unindexed}::oid[]) oid) > ${SMALL_TABLE_BYTES} THEN true
           ELSE EXISTS (SELECT FROM ${from(foreignKey.child)} WHERE ${isSet}) END`;
}

/** Whether the server would object to rows that point, through a foreign key that can block, at rows `depth` below the root. */
export async function blockingFinding(
  tx: Connection,
  schema: Schema,
  roots: readonly Row[],
  { foreignKey, rows, depth }: { foreignKey: ForeignKey; rows: readonly Row[]; depth: number },
): Promise<Finding | undefined> {
  const { graph } = schema;
  const late = await lingering(tx, graph, roots, foreignKey, await findParents(tx, [{ foreignKey, rows }]), depth);
  if (!late[0]) return undefined;
  if (foreignKey.role === "protect") return protection(tx, schema, foreignKey, late[0].parent);
  return rehearseUpdate({ tx, graph, roots, foreignKey }, uniqueRows(late.map(({ child }) => child)));
}

export async function protection(
  tx: Connection,
  schema: Schema,
  foreignKey: ForeignKey,
  row: Row | undefined,
): Promise<Finding> {
  const name = row && (await keyOfRow(tx, row));
  return finding("protected", {
    key: foreignKey.label,
    action: foreignKey.action,
    row: name ? describeRow(row.table, name.values) : foreignKey.parent.table.label,
    child: foreignKey.child.table.label,
    alternatives: [detachAdvice(foreignKey), followAdvice(foreignKey, schema.allForeignKeys)],
  });
}
