import type { Connection } from "../db/connection.ts";
import { catalog, raw, type Sql } from "../db/sql.ts";
import type { Place } from "./places.ts";
import { FIRES, foreignKeysTo } from "./read-tables.ts";
import type { OnDelete } from "./types.ts";

/** A foreign key as the catalog has it. */
export interface Constraint {
  readonly oid: string;
  readonly childOid: string;
  readonly parentOid: string;
  readonly action: OnDelete;
  readonly isDeferred: boolean;
  readonly setColumns: readonly string[];
  readonly pairs: readonly {
    readonly child: string;
    readonly parent: string;
    readonly operator: string;
    /** null where the operator takes a family of types, such as any array. */
    readonly childType: string | null;
    readonly parentType: string | null;
  }[];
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
export function readConstraints(tx: Connection, oids: readonly string[]): Promise<Constraint[]> {
  return tx.objects<Constraint>(catalog`
    SELECT k.oid, k.conrelid AS "childOid", k.confrelid AS "parentOid",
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
    FROM unnest(${oids}::oid[]) parent (oid), LATERAL (${foreignKeysTo("parent.oid")}) k
    WHERE k.conparentid = 0 ORDER BY k.oid`);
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
