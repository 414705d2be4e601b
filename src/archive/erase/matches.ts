import { pointsAtAny } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { overlaps, ownRows } from "../../catalog/tables.ts";
import type { ForeignKey, Source } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { exactValue } from "../../db/exact-text.ts";
import { condition, raw, type Sql, sql } from "../../db/sql.ts";
import { refusal } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { waysTo } from "../../preflight/census.ts";
import { describeRow, hasValues, type RowSet } from "../../rows/row.ts";
import { Walk } from "../../rows/walk.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { asConstraint, type Constraint, rootsOf } from "../rows/constraints.ts";
import { isAmong } from "../rows/marks.ts";
import { bindingsOf, cyclesOf, withChains } from "../rows/orphans.ts";
import type { ArchiveSearch } from "../rows/search.ts";

/** Some archived rows, by `pgdrain_row`. Without `foreignKey` they lie below the erased row. With it they only point there. */
export interface Match {
  readonly rows: ArchivedRows;
  readonly ids: readonly string[];
  readonly foreignKey?: ForeignKey;
}

/** Rows that go, live or archived: a foreign key to them, and by column the values that it points at. */
interface Parents {
  readonly foreignKey: ForeignKey;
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
  const { root } = graph;
  const ways = waysDown(graph, search.all);
  const waysFrom = (oid: string): ForeignKey[] => [...ways].filter(({ parent }) => rootsOf(parent).includes(oid));
  const live = await liveRows(search.tx, graph, key, ways);
  const waiting: Parents[] = live.flatMap(({ table, values }) =>
    graph
      .foreignKeysTo(table)
      .filter((foreignKey) => ways.has(foreignKey))
      .map((foreignKey) => ({ foreignKey, values })),
  );

  const constraints: Constraint[] = [];
  for (const way of ways) if (way.role === "cascade") constraints.push(await asConstraint(search.tx, way));
  const cycles = cyclesOf(bindingsOf(search.all, constraints));

  const matches: Match[] = [];
  const seen = new Set<string>();
  const goOnFrom = async (rows: ArchivedRows, where: string): Promise<void> => {
    if (!rows.shape.update) waiting.push(...(await asParents(search, rows, waysFrom(rows.target.oid), where)));
  };
  const take = async (rows: ArchivedRows, source: Source, where: Sql): Promise<void> => {
    let found = (await search.select(rows, source, where)).flat().filter((id) => !seen.has(id));
    if (found.length === 0) return;
    const cycle = cycles.get(rows);
    if (cycle) {
      // Where some values no longer fit, the chains are followed level by level.
      const chains = await search.tx.rehearse(() =>
        search.tx.rows(withChains(sql`SELECT unnest(${found}::int8[])`, cycle)),
      );
      if (!(chains instanceof Error)) found = chains.flat().filter((id) => !seen.has(id));
    }
    for (const id of found) seen.add(id);
    for (const each of search.all.filter((other) => other === rows || (cycle && cycles.get(other) === cycle))) {
      const ids = found.filter((id) => each.archiveOf(id));
      matches.push({ rows: each, ids });
      if (ids.length > 0) await goOnFrom(each, isAmong(ids));
    }
  };
  const follow = async (foreignKey: ForeignKey, where: Sql): Promise<void> => {
    const { child, role } = foreignKey;
    for (const rows of search.rowsOf(child)) {
      if (role === "cascade") await take(rows, child, where);
      else matches.push({ rows, ids: (await search.select(rows, child, where)).flat(), foreignKey });
    }
  };
  for (const rows of own) await goOnFrom(rows, "true");
  for (const rows of search.rowsOf(root)) await take(rows, root, hasValues(root.table, key));

  // Of a row that is nowhere any longer, only the key is known.
  const isToRoot = ({ parent }: ForeignKey): boolean => overlaps(parent, root);
  const isNowhere = !waiting.some(({ foreignKey }) => isToRoot(foreignKey));
  for (const foreignKey of [...ways].filter(isToRoot)) {
    const pairs = foreignKey.pairs.filter(({ parent }) => Object.hasOwn(key, parent.name));
    const arrays = pairs.map(({ parent }) => sql`${[key[parent.name]]}`);
    // A part of the key, or of a composite foreign key, tells one row from the others only within one table.
    const [isWhole, hasKey] = [pairs.length === foreignKey.pairs.length, pairs.length === Object.keys(key).length];
    const canTell = foreignKey.parent.table === root.table ? isWhole || hasKey : isWhole && hasKey;
    if (canTell) await follow(foreignKey, pointsAtAny({ ...foreignKey, pairs }, arrays, false));
    else if (isNowhere) for (const { shape } of search.rowsOf(foreignKey.child)) search.unsearched.add(shape.label);
  }

  while (waiting.length > 0)
    for (const [foreignKey, all] of Map.groupBy(waiting.splice(0), (parents) => parents.foreignKey)) {
      const arrays = foreignKey.pairs.map(({ parent }) => sql`${all.flatMap(({ values }) => values.get(parent.name))}`);
      await follow(foreignKey, pointsAtAny(foreignKey, arrays, false));
    }

  const changed = new Set(matches.flatMap(({ ids }) => ids));
  for (const hold of graph.foreignKeys.filter(({ origin }) => origin === "hold"))
    for (const rows of [...search.all, ...own].filter(({ target }) => rootsOf(hold.child).includes(target.oid))) {
      const held = (await search.select(rows, hold.child, condition(hold.where))).flat();
      if (held.some((id) => changed.has(id) || own.includes(rows))) refuseProtected(graph, key, hold);
    }
  return matches;
}

/** The row and what lies below it in the tables, as far as archived rows can point there. */
async function liveRows(
  tx: Connection,
  graph: Graph,
  key: Record<string, string>,
  ways: Set<ForeignKey>,
): Promise<RowSet[]> {
  const { root } = graph;
  const hasHolds = graph.foreignKeys.some(isProtecting);
  const above = new Set([...ways].flatMap(({ parent }) => rootsOf(parent)));
  const follows = (foreignKey: ForeignKey): boolean =>
    foreignKey.role === "cascade"
      ? hasHolds || rootsOf(foreignKey.child).some((oid) => above.has(oid))
      : isProtecting(foreignKey);
  const walk = new Walk(tx, graph, {
    limit: Number.POSITIVE_INFINITY,
    follows,
    repeats: ({ role }) => role === "cascade",
  });
  await walk.start([{ rows: { source: root, where: hasValues(root.table, key) } }]).toEnd();
  for (const { foreignKey } of walk.blockers) refuseProtected(graph, key, foreignKey);
  return walk.sets;
}

/** Those of these rows that meet `where`, for each of the foreign keys to their table or to a partition of it. */
async function asParents(
  search: ArchiveSearch,
  rows: ArchivedRows,
  foreignKeys: ForeignKey[],
  where: string,
): Promise<Parents[]> {
  const all: Parents[] = [];
  for (const [table, same] of Map.groupBy(foreignKeys, ({ parent }) => parent.table)) {
    const columns = [...new Set(same.flatMap(({ pairs }) => pairs.map(({ parent }) => parent)))];
    const outputs = columns.map((column) => `${exactValue(column)}::text`);
    const found = await search.select(rows, ownRows(table), raw(where), outputs);
    const values = new Map(columns.map(({ name }, i) => [name, found.map((row) => row[i + 1] ?? null)]));
    if (found.length > 0) all.push(...same.map((foreignKey) => ({ foreignKey, values })));
  }
  return all;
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

/** The foreign keys that lead down to some of these rows. */
function waysDown(graph: Graph, all: readonly ArchivedRows[]): Set<ForeignKey> {
  const archived = new Set(all.map(({ target }) => target.oid));
  const last = graph.foreignKeys.filter(
    ({ origin, child }) => origin !== "hold" && rootsOf(child).some((oid) => archived.has(oid)),
  );
  return waysTo(graph, last);
}
