import { pointsAtAny } from "../catalog/expressions.ts";
import type { Graph } from "../catalog/graph.ts";
import { reach } from "../catalog/order.ts";
import { topOf } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import { exactValue } from "../db/exact-text.ts";
import { condition, raw, type Sql, sql } from "../db/sql.ts";
import { refusal } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { describeRow, hasValues } from "../rows/row.ts";
import { Walk } from "../rows/walk.ts";
import type { ArchivedRows } from "./archived-rows.ts";
import { rootsOf } from "./constraints.ts";
import type { ArchiveSearch } from "./search.ts";

/** Some archived rows, by `pgdrain_row`. Without `foreignKey` they lie below the erased row. With it they only point there. */
export interface Match {
  readonly rows: ArchivedRows;
  readonly ids: readonly string[];
  readonly foreignKey?: ForeignKey;
}

/** Rows that go, live or archived: their table's root, and by column the values that foreign keys point at. */
interface Parents {
  readonly oid: string;
  readonly values: ReadonlyMap<string, readonly (string | null)[]>;
}

/**
 * Goes down from one row through the archives, as a drain does through the tables. All the rows that `own` has deleted
 * are known to lie below it.
 */
export async function findMatches(
  search: ArchiveSearch,
  graph: Graph,
  key: Record<string, string>,
  own: readonly ArchivedRows[],
): Promise<Match[]> {
  const { tx, all, unsearched } = search;
  const { root } = graph;
  const foreignKeysTo = leadingTo(graph, all);
  const isRoot = hasValues(root.table, key);
  const matches: Match[] = [];
  const seen = new Set<string>();

  // An archived row can lie below one that is still in its table.
  const hasHolds = graph.foreignKeys.some(isProtecting);
  const follows = (foreignKey: ForeignKey): boolean =>
    foreignKey.role === "cascade"
      ? hasHolds || rootsOf(foreignKey.child).some((oid) => foreignKeysTo.has(oid))
      : isProtecting(foreignKey);
  const walk = new Walk(tx, graph, { limit: Number.POSITIVE_INFINITY, follows });
  await walk.start([{ rows: { source: root, where: isRoot } }]).toEnd();
  for (const { foreignKey } of walk.blockers) refuseProtected(graph, key, foreignKey);
  const waiting: Parents[] = walk.sets.map(({ table, values }) => ({ oid: topOf(table).oid, values }));

  const take = async (rows: ArchivedRows, where: Sql, alias?: string, foreignKey?: ForeignKey): Promise<string[]> => {
    const below = foreignKey || rows.shape.update ? [] : (foreignKeysTo.get(rows.target.oid) ?? []);
    const columns = [...new Set(below.flatMap(({ pairs }) => pairs.map(({ parent }) => parent)))];
    const outputs = columns.map((column) => `, ${exactValue(column)}::text`).join("");
    const query = sql`SELECT pgdrain_row${raw(outputs)} FROM ${rows.asTable(outputs + where.toQuery().text, alias)} WHERE ${where}`;
    const fresh = (await search.find(rows, query)).filter(([id = ""]) => foreignKey || seen.size < seen.add(id).size);
    const values = new Map(columns.map(({ name }, i) => [name, fresh.map((row) => row[i + 1] ?? null)]));
    if (fresh.length > 0 && columns.length > 0) waiting.push({ oid: rows.target.oid, values });
    return fresh.map(([id]) => id as string);
  };
  for (const rows of own) if (!rows.shape.update && foreignKeysTo.has(rows.target.oid)) await take(rows, raw("true"));
  for (const rows of search.rowsOf(root)) matches.push({ rows, ids: await take(rows, isRoot, root.table.alias) });

  // Of a row that is nowhere any longer, only the key is known.
  const rootOid = topOf(root.table).oid;
  const byKey = new Map(Object.entries(key).map(([name, value]) => [name, [value]]));
  const isNowhere = !waiting.some(({ oid }) => oid === rootOid);
  waiting.push({ oid: rootOid, values: byKey });

  for (const { oid, values } of waiting)
    for (const foreignKey of foreignKeysTo.get(oid) ?? []) {
      const { child, role } = foreignKey;
      // A part of a composite foreign key will do, if that is the whole of the row's key.
      const pairs = foreignKey.pairs.filter(({ parent }) => values.has(parent.name));
      const canTell = pairs.length === foreignKey.pairs.length || (values === byKey && pairs.length === byKey.size);
      const arrays = pairs.map(({ parent }) => sql`${values.get(parent.name)}`);
      const pointing = role === "cascade" ? undefined : foreignKey;
      for (const rows of search.rowsOf(child)) {
        if (!canTell && values === byKey && isNowhere) unsearched.add(rows.shape.label);
        if (!canTell) continue;
        const where = pointsAtAny({ ...foreignKey, pairs }, arrays, false);
        matches.push({ rows, ids: await take(rows, where, child.table.alias, pointing), foreignKey: pointing });
      }
    }

  const changed = new Set(matches.flatMap(({ ids }) => ids));
  for (const hold of graph.foreignKeys.filter(({ origin }) => origin === "hold"))
    for (const rows of [...all, ...own].filter(({ target }) => rootsOf(hold.child).includes(target.oid))) {
      const held = await take(rows, condition(hold.where), hold.child.alias, hold);
      if (held.some((id) => changed.has(id) || own.includes(rows))) refuseProtected(graph, key, hold);
    }
  return matches;
}

const isProtecting = ({ origin }: ForeignKey): boolean => origin === "protect" || origin === "hold";

/** What `protect` would keep from a drain, live or archived, it keeps from an erasure too. */
function refuseProtected(
  { root }: Graph,
  key: Record<string, string>,
  { label, where, origin, child }: ForeignKey,
): never {
  const row = describeRow(root.table, key);
  const byKey = { action: "protect", child: child.table.label, alternatives: ["take the key out of protect"] };
  const found = finding("protected", { key: label, row, ...(origin === "hold" ? { where } : byKey) });
  throw refusal(`erase ${row} from the archives`, [found]);
}

/** By the oid of the table that they point at, the foreign keys that lead down to some of these rows. */
function leadingTo(graph: Graph, all: readonly ArchivedRows[]): Map<string, ForeignKey[]> {
  const byTable = (foreignKeys: readonly ForeignKey[], side: "parent" | "child"): Map<string, ForeignKey[]> => {
    const groups = new Map<string, ForeignKey[]>();
    for (const foreignKey of foreignKeys)
      for (const oid of rootsOf(foreignKey[side])) groups.set(oid, [...(groups.get(oid) ?? []), foreignKey]);
    return groups;
  };
  const from = byTable(
    graph.foreignKeys.filter(({ origin }) => origin !== "hold"),
    "child",
  );
  const above = (oids: string[]): ForeignKey[] => oids.flatMap((oid) => from.get(oid) ?? []);
  return byTable(
    [...reach(above(all.map(({ target }) => target.oid)), ({ parent }) => above(rootsOf(parent)))],
    "parent",
  );
}
