import type { Connection } from "../db/connection.ts";
import { catalog, raw, type Sql } from "../db/sql.ts";
import { keyLabel } from "./foreign-keys.ts";
import type { Place } from "./places.ts";
import { FIRES, foreignKeysTo } from "./read-tables.ts";
import { findColumn, ownRows } from "./tables.ts";
import type { Column, ColumnPair, ForeignKey, Table } from "./types.ts";

/** A foreign key as the catalog has it. */
interface Constraint extends Pick<ForeignKey, "id" | "action" | "isDeferred"> {
  readonly childOid: string;
  readonly parentOid: string;
  readonly setColumns: readonly string[];
  /** A type is null where the operator takes a family of them, such as any array. */
  readonly pairs: readonly Record<keyof ColumnPair, string>[];
  /** By the oid of the parent's physical table. A physical table without one does not enforce the foreign key. */
  readonly triggerNames: Record<string, string>;
}

function columnName(table: string, number: string): Sql {
  return raw(`(SELECT attname FROM pg_attribute WHERE attrelid = ${table} AND attnum = ${number})`);
}

function operandType(side: string): Sql {
  return raw(`(SELECT format_type(oid, -1) FROM pg_type WHERE oid = o.${side} AND typtype <> 'p')`);
}

/** The foreign keys that point at the given tables. The copies that partitions carry are folded into their original. */
export async function readForeignKeys(tx: Connection, tables: ReadonlyMap<string, Table>): Promise<ForeignKey[]> {
  const constraints = await tx.objects<Constraint>(catalog`
    SELECT k.oid AS id, k.conrelid AS "childOid", k.confrelid AS "parentOid",
           (WITH RECURSIVE copies (oid) AS (
              SELECT k.oid UNION ALL SELECT unnest(ARRAY(SELECT oid FROM pg_constraint WHERE conparentid = copies.oid)) FROM copies)
            SELECT coalesce(json_object_agg(tgrelid, tgname), '{}') FROM pg_trigger
            WHERE tgconstraint = ANY (ARRAY(TABLE copies)) AND tgtype & 8 > 0 AND tgenabled ${FIRES}) AS "triggerNames",
           CASE k.confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'd' THEN 'SET DEFAULT'
                              WHEN 'r' THEN 'RESTRICT' ELSE 'NO ACTION' END AS action,
           k.condeferred AND k.confdeltype = 'a' AS "isDeferred",
           -- PostgreSQL 14 has no column confdelsetcols.
           ARRAY(SELECT ${columnName("k.conrelid", "number::int2")}
                 FROM jsonb_array_elements_text(coalesce(nullif(to_jsonb(k) -> 'confdelsetcols', 'null'), to_jsonb(k.conkey))) number
                 WHERE k.confdeltype IN ('n', 'd')) AS "setColumns",
           (SELECT json_agg(json_build_object(
                     'child', ${columnName("k.conrelid", "pair.child")}, 'childType', ${operandType("oprright")},
                     'parent', ${columnName("k.confrelid", "pair.parent")}, 'parentType', ${operandType("oprleft")},
                     'operator', format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname))
                   ORDER BY pair.position)
            FROM unnest(k.conkey, k.confkey, k.conpfeqop) WITH ORDINALITY pair (child, parent, operator, position)
            JOIN pg_operator o ON o.oid = pair.operator) AS pairs
    FROM unnest(${[...tables.keys()]}::oid[]) parent (oid), LATERAL (${foreignKeysTo("parent.oid")}) k
    WHERE k.conparentid = 0 ORDER BY k.oid`);
  return constraints.map((each) =>
    resolved(each, tables.get(each.childOid) as Table, tables.get(each.parentOid) as Table),
  );
}

function resolved({ id, action, isDeferred, ...constraint }: Constraint, child: Table, parent: Table): ForeignKey {
  const column = (table: Table, name: string): Column => findColumn(table, name) as Column;
  const pairs = constraint.pairs.map((pair): ColumnPair => {
    const own = { ...pair, child: column(child, pair.child), parent: column(parent, pair.parent) };
    return { ...own, childType: pair.childType ?? own.child.type, parentType: pair.parentType ?? own.parent.type };
  });
  const triggerNames = new Map(Object.entries(constraint.triggerNames));
  const physicalTables = ownRows(parent).physicalTables.filter(({ oid }) => triggerNames.has(oid));
  return {
    label: keyLabel(child, pairs),
    id,
    child: ownRows(child),
    parent: { ...ownRows(parent), physicalTables },
    pairs,
    origin: "server",
    action,
    role: action === "CASCADE" ? "cascade" : action.startsWith("SET") ? "clear" : "protect",
    isDeferred,
    setColumns: constraint.setColumns.map((name) => column(child, name)),
    triggerNames,
  };
}

/** The tables that foreign keys on these columns point at, also those that only a partition has. */
export async function referencedTables(tx: Connection, places: readonly Place[]): Promise<string[]> {
  if (places.length === 0) return [];
  const oids = await tx.rows(catalog`
    WITH RECURSIVE family (oid, name) AS (
      SELECT * FROM unnest(${places.map(({ oid }) => oid)}::oid[], ${places.map(({ columns }) => columns[0])}::name[])
      UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid)), name FROM family)
    SELECT DISTINCT unnest(ARRAY(
      SELECT confrelid FROM pg_constraint WHERE conrelid = family.oid AND contype = 'f'
        AND (SELECT attnum FROM pg_attribute WHERE attrelid = conrelid AND attname = name) = ANY (conkey))) FROM family`);
  return oids.flat();
}
