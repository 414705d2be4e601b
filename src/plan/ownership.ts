import { from } from "../catalog/expressions.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { overlaps } from "../catalog/tables.ts";
import type { ForeignKey, Source } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { stepToEnd } from "../db/locks.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { Census, type CensusPlan, waysTo } from "../preflight/census.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import { findParents } from "../rows/references.ts";
import type { Root } from "../rows/root.ts";
import { rowsOf } from "../rows/row.ts";
import { depthOf, isNullable, keysBeside, mayOwnParent, ownerKeys, takesOtherParents } from "./direction.ts";

// Only rows that the parent owns may go by a suggestion. In doubt there is none, and the finding stays.

const ROWS_SAMPLED = 1_000;
const ROWS_A_STEP = 5_000;

/** The row that is planned for, and a graph in which its rows can be read without a long scan. */
export interface Example {
  readonly root: Root;
  readonly graph: Graph;
}

/** The setting that gets a drain past a blocking foreign key. Undefined where only its user can decide. */
export async function cureFor(
  db: Database,
  schema: Schema,
  foreignKey: ForeignKey,
  example: () => Promise<Example | undefined>,
): Promise<"follow" | "detach" | undefined> {
  const { graph } = schema;
  const keeping = isNullable(foreignKey) && foreignKey.role === "protect" ? "detach" : undefined;
  if (mayOwnParent(schema, foreignKey)) return keeping;
  if (keeping && (await db.readAtLength((tx) => isCrossReference(tx, graph, foreignKey)))) return keeping;
  if (takesOtherParents(schema, foreignKey)) return undefined;
  const owners = ownerKeys(graph, foreignKey);
  if (owners.length === 0) return "follow";

  const owner = await findOwner(db, await example(), foreignKey);
  if (owner === "none") return "follow";
  // The parent's own rows block it only if they are no nearer to it than the rows that they point at.
  const comesTooLate = owner === "parent" && owners.every((key) => depthOf(graph, key) === depthOf(graph, foreignKey));
  return keeping ?? (comesTooLate ? "follow" : undefined);
}

/** Whether to suggest a link that its column's name hints at. `schema` has it. */
export async function ownsRows(tx: Connection, schema: Schema, link: ForeignKey): Promise<boolean> {
  const { graph } = schema;
  if (takesOtherParents(schema, link) || mayOwnParent(schema, link)) return false;
  if (depthOf(graph, link) === 0) return true;
  if (ownerKeys(graph, link).length > 0) return false;
  if (!isNullable(link)) return true;
  // A SET NULL says that the table's rows outlive what they point at.
  const outlives = await declaresKey(tx, link.child, raw("confdeltype IN ('n', 'd')"));
  return !(outlives || (await isCrossReference(tx, graph, link)) || (await hasUnownedRows(tx, graph, link)));
}

/** For an optional key: whether its rows point at their like, or each must have another parent. */
async function isCrossReference(tx: Connection, graph: Graph, foreignKey: ForeignKey): Promise<boolean> {
  const { child, parent } = foreignKey;
  const isRequired = raw(
    "NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) AND NOT attnotnull)",
  );
  return (
    overlaps(child, parent) || !keysBeside(graph, foreignKey).every(isNullable) || declaresKey(tx, child, isRequired)
  );
}

/** A schema lacks the foreign keys to tables that no drain of its parent reaches. */
async function declaresKey(tx: Connection, { table }: Source, condition: Sql): Promise<boolean> {
  const query = sql`SELECT FROM pg_constraint WHERE contype = 'f' AND conrelid = ${table.oid} AND ${condition}`;
  return (await tx.rows(query)).length > 0;
}

/** Whether some of the first rows of a link's table point at no doomed table at all. A table that the role may not read has none. */
async function hasUnownedRows(tx: Connection, graph: Graph, link: ForeignKey): Promise<boolean> {
  const columns = keysBeside(graph, link).flatMap(({ pairs }) => pairs.map(({ child }) => child.sqlName));
  const query = sql`
    SELECT bool_or(held = 0)
    FROM (SELECT num_nonnulls(${raw(columns.join(", "))}) AS held FROM ${from(link.child)} LIMIT ${ROWS_SAMPLED}) sample`;
  return (await tx.rehearse(() => tx.value(query))) === "t";
}

/**
 * Whose rows point at doomed ones by this foreign key, going by its `ownerKeys`. `another`: one at least belongs to a
 * row that stays. Else `none`: one at least has only this key. Else they are the `parent`'s. Undefined if none was read.
 */
async function findOwner(
  db: Database,
  example: Example | undefined,
  { id }: ForeignKey,
): Promise<"another" | "none" | "parent" | undefined> {
  const foreignKey = example?.graph.foreignKeys.find((key) => key.id === id);
  if (!example || !foreignKey) return undefined;
  const { graph } = example;
  const [ways, owners] = [waysTo(graph, [foreignKey]), ownerKeys(graph, foreignKey)];
  const seen = new Set<"another" | "none" | "parent">();
  const visit: CensusPlan["visit"] = async (tx, found, roots) => {
    const rows = found.filter((each) => each.foreignKey === foreignKey).flatMap(({ sets }) => sets.flatMap(rowsOf));
    if (rows.length === 0) return;
    const references = await findParents(
      tx,
      owners.map((key) => ({
        foreignKey: key,
        rows: rows.filter(({ table }) => key.child.physicalTables.includes(table)),
      })),
    );
    const parents = references.map(({ parent }) => parent);
    const ancestry = await traceAncestry(tx, graph, roots, parents);
    const going = new Set(references.filter(({ parent }) => ancestry.isDoomed(parent)).map(({ child }) => child.id));
    const owned = new Set(references.map(({ child }) => child.id));
    for (const row of rows) seen.add(going.has(row.id) ? "parent" : owned.has(row.id) ? "another" : "none");
  };
  const follows = (key: ForeignKey): boolean => ways.has(key) && !seen.has("another");
  await stepToEnd(new Census(db, { ...example, limit: ROWS_A_STEP, follows, visit }, {}));
  return (["another", "none", "parent"] as const).find((owner) => seen.has(owner));
}
