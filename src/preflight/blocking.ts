import { from } from "../catalog/expressions.ts";
import { canBlock } from "../catalog/foreign-keys.ts";
import { isIndexed } from "../catalog/indexes.ts";
import type { Schema } from "../catalog/load.ts";
import { blocksOnPurpose } from "../catalog/protect.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { findParents } from "../rows/references.ts";
import { describeRow, type Row, uniqueRows } from "../rows/row.ts";
import { keyOfRow } from "../rows/select.ts";
import type { Blocker } from "../rows/walk.ts";
import { lingering } from "./firing-order.ts";
import { detachAdvice, followAdvice } from "./follow.ts";
import { rehearseUpdate } from "./rehearse-update.ts";

const SMALL_TABLE_BYTES = 2 ** 20;
const UNLIST = "take the key out of protect";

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
  if (blocksOnPurpose(foreignKey)) return rows[0] && protectionBy(tx, { foreignKey, row: rows[0] });
  // None of these rows goes, so each is updated whichever doomed row it points at.
  if (foreignKey.role === "rewrite" && !graph.canBeDoomed(foreignKey))
    return rehearseUpdate({ tx, graph, roots, foreignKey }, uniqueRows(rows));
  const late = await lingering(tx, graph, roots, foreignKey, await findParents(tx, [{ foreignKey, rows }]), depth);
  if (!late[0]) return undefined;
  if (foreignKey.role === "protect")
    return protection(foreignKey, await described(tx, foreignKey, late[0].parent), schema);
  return rehearseUpdate({ tx, graph, roots, foreignKey }, uniqueRows(late.map(({ child }) => child)));
}

/** The finding for a row that protects another, or itself. */
export async function protectionBy(tx: Connection, { foreignKey, row }: Blocker, schema?: Schema): Promise<Finding> {
  const [reference] = await findParents(tx, [{ foreignKey, rows: [row] }]);
  return protection(foreignKey, await described(tx, foreignKey, reference?.parent), schema);
}

async function described(tx: Connection, { parent }: ForeignKey, row: Row | undefined): Promise<string> {
  const name = row && (await keyOfRow(tx, row));
  return name ? describeRow(row.table, name.values) : parent.table.label;
}

/** `schema` is for the advice on a foreign key that has no rule yet. */
export function protection(foreignKey: ForeignKey, row: string, schema?: Schema): Finding {
  const { label: key, action, origin, where, child, unblankable } = foreignKey;
  if (origin === "hold") return finding("protected", { key, row, where });
  if (unblankable)
    return finding("protected", {
      key,
      row: `${row}, for which detach would blank a held row of ${child.table.label},`,
      where: unblankable.where,
    });
  const facts = { key, row, child: child.table.label };
  if (origin === "protect") return finding("protected", { ...facts, action: "protect", alternatives: [UNLIST] });
  const alternatives = [detachAdvice(foreignKey), followAdvice(foreignKey, schema?.allForeignKeys ?? [])];
  return finding("protected", { ...facts, action, alternatives });
}
