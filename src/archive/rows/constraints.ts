import { from } from "../../catalog/expressions.ts";
import { childrenFirst } from "../../catalog/order.ts";
import { topOf } from "../../catalog/tables.ts";
import type { ForeignKey, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, condition, raw, type Sql, sql } from "../../db/sql.ts";
import { collateOf, ownRowsOf, type Target } from "./target.ts";

// Foreign keys, links and deferrable unique keys. The server checks them as a statement ends or not at all, so a
// rehearsal says nothing of them.

/** A column, and the cast and collation under which the constraint compares it. */
export interface Operand {
  readonly name: string;
  readonly suffix: string;
}

export interface Constraint {
  readonly name: string;
  readonly kind: "foreign key" | "link" | "unique";
  /** The tables whose rows it binds, each as its root's oid, and which of their rows. */
  readonly children: readonly string[];
  readonly bounds: string;
  /** What `bounds` calls the row. */
  readonly alias: string;
  /** What a reference points at, or else the constraint's own table: the same oids and bounds, a name, and a FROM item. */
  readonly parents: readonly string[];
  readonly parentBounds: string;
  readonly parent: string;
  readonly liveRows: Sql;
  readonly pairs: readonly { readonly own: Operand; readonly theirs: Operand; readonly operator: string }[];
  /** Its last column is a range, which the rows that it points at must cover between them. */
  readonly hasPeriod: boolean;
  readonly isDeferred: boolean;
  /** The columns that become NULL when the parent goes, if that is all that happens. */
  readonly cleared: readonly string[];
}

const operand = (column: string, side: string): Sql => sql`
  json_build_object('name', ${raw(column)}.attname, 'suffix',
    concat((SELECT '::' || format_type(oid, -1) FROM pg_type WHERE oid = o.${raw(side)} AND typtype <> 'p'), ${collateOf("theirs.attcollation")}))`;

const root = (oid: string): Sql => raw(`coalesce(pg_partition_root(${oid})::oid, ${oid})`);

/** Those of these tables and their partitions. `configured` has the links, and the foreign keys that `detach` names. */
export async function readConstraints(
  tx: Connection,
  targets: readonly Target[],
  configured: readonly ForeignKey[],
): Promise<Constraint[]> {
  // Before PostgreSQL 18 there are no columns conperiod and conenforced, and before 15 no confdelsetcols.
  const declared = await tx.objects<Constraint & { oid: string; isPartitioned: boolean }>(catalog`
    SELECT k.oid::text, conname AS name, CASE contype WHEN 'f' THEN 'foreign key' ELSE 'unique' END AS kind,
      ARRAY[${root("conrelid")}::text] AS children, coalesce(pg_get_partition_constraintdef(conrelid), 'true') AS bounds, 'own' AS alias,
      ARRAY[${root("c.oid")}::text] AS parents, coalesce(pg_get_partition_constraintdef(c.oid), 'true') AS "parentBounds",
      c.oid::regclass::text AS parent, relkind = 'p' AS "isPartitioned", ARRAY(
        SELECT json_build_object('own', ${operand("own", "oprright")}, 'theirs', ${operand("theirs", "oprleft")},
                 'operator', 'OPERATOR(' || oprnamespace::regnamespace || '.' || oprname || ')')
        FROM unnest(conkey, coalesce(confkey, conkey), conpfeqop) WITH ORDINALITY pair (child, parent, operator, position)
        JOIN pg_attribute own ON (own.attrelid, own.attnum) = (conrelid, child)
        JOIN pg_attribute theirs ON (theirs.attrelid, theirs.attnum) = (c.oid, parent)
        LEFT JOIN pg_operator o ON o.oid = operator ORDER BY position) AS pairs,
      (fields -> 'conperiod' = 'true') IS TRUE AS "hasPeriod", condeferred AS "isDeferred", ARRAY(
        SELECT attname FROM pg_attribute WHERE confdeltype = 'n' AND attrelid = conrelid
          AND coalesce(nullif(fields -> 'confdelsetcols', 'null'), to_jsonb(conkey)) @> to_jsonb(attnum)) AS cleared
    FROM pg_constraint k JOIN pg_class c ON c.oid = CASE contype WHEN 'f' THEN confrelid ELSE conrelid END, to_jsonb(k) fields
    WHERE (contype = 'f' OR contype IN ('p', 'u') AND condeferrable) AND conparentid = 0
      AND ${root("conrelid")} = ANY (${targets.map(({ oid }) => oid)}::oid[]) AND (fields -> 'conenforced' = 'false') IS NOT TRUE
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgconstraint = k.oid AND tgtype & 4 <> 0 AND tgenabled IN ('D', 'R'))`);
  const detached = new Map(configured.filter(({ action }) => action === "detach").map((each) => [each.id, each]));
  const all = declared.map((each): Constraint => {
    const liveRows = ownRowsOf({ table: each.parent, isPartitioned: each.isPartitioned });
    const detach = detached.get(each.oid);
    return { ...each, liveRows, cleared: detach ? clearedBy(detach) : each.cleared };
  });
  for (const link of configured.filter(({ isLink }) => isLink)) all.push(await asConstraint(tx, link));
  return all;
}

function clearedBy({ action, placeholder, setColumns, pairs }: ForeignKey): string[] {
  const isReference = setColumns.every(({ name }) => pairs.some(({ child }) => child.name === name));
  return action === "detach" && !placeholder && isReference ? setColumns.map(({ name }) => name) : [];
}

export function rootsOf({ table, physicalTables }: Source): string[] {
  return [...new Set([table, ...physicalTables].map((each) => topOf(each).oid))];
}

/** SQL over an archived row: it would lie in this table. A partition's rows are archived under their root. */
export async function boundsOf(tx: Connection, { oid, partitionOf }: Table): Promise<string> {
  if (partitionOf.length === 0) return "true";
  return `(${(await tx.value(catalog`SELECT pg_get_partition_constraintdef(${oid})`)) ?? "true"})`;
}

export async function asConstraint(tx: Connection, link: ForeignKey): Promise<Constraint> {
  const { label, child, parent, where } = link;
  const pairs = link.pairs.map((pair) => {
    const { collation } = pair.parent.collation?.isDeterministic === false ? pair.parent : pair.child;
    const collate = collation ? ` COLLATE ${collation.sqlName}` : "";
    return {
      own: { name: pair.child.name, suffix: `::${pair.childType}${collate}` },
      theirs: { name: pair.parent.name, suffix: `::${pair.parentType}${collate}` },
      operator: pair.operator,
    };
  });
  return {
    name: `the link ${label}`,
    kind: "link",
    children: rootsOf(child),
    bounds: `${await boundsOf(tx, child.table)} AND ${condition(where).toQuery().text}`,
    alias: child.table.alias,
    parents: rootsOf(parent),
    parentBounds: await boundsOf(tx, parent.table),
    parent: parent.table.sqlName,
    liveRows: sql`(SELECT * FROM ${from(parent)})`,
    pairs,
    hasPeriod: false,
    isDeferred: true,
    cleared: clearedBy(link),
  };
}

/**
 * By oid, each table's turn in a batch: after the tables that it points at. Those of a cycle share a turn and so a
 * statement, at whose end the server checks their foreign keys.
 */
export function turnsOf(targets: readonly Target[], constraints: readonly Constraint[]): Map<string, number> {
  const edges = constraints.flatMap(({ children, parents, isDeferred }) =>
    children.flatMap((child) => parents.map((parent) => ({ child, parent, isDeferred }))),
  );
  const byChild = Map.groupBy(edges, ({ child }) => child);
  const above = (oid: string, withDeferred: boolean): string[] =>
    (byChild.get(oid) ?? []).filter(({ isDeferred }) => withDeferred || !isDeferred).map(({ parent }) => parent);
  // A trigger may look for the parent of a link or a deferred key too, so those order what the others leave open.
  const preferred = childrenFirst(
    targets.map(({ oid }) => oid),
    (oid) => above(oid, true),
  );
  const groups = childrenFirst(preferred.flat(), (oid) => above(oid, false));
  return new Map(groups.flatMap((group, turn) => group.map((oid): [string, number] => [oid, turn])));
}
