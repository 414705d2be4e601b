import type { Connection } from "../db/connection.ts";
import { catalog, raw, type Sql } from "../db/sql.ts";
import { FIRES } from "./read-tables.ts";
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
    WITH RECURSIVE copies (original, oid) AS (
      SELECT oid, oid FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND confrelid = ANY (${oids}::oid[])
      UNION ALL SELECT original, k.oid FROM copies JOIN pg_constraint k ON k.conparentid = copies.oid
    ), actions AS (
      SELECT original, json_object_agg(tgrelid, tgname) AS names
      FROM copies JOIN pg_trigger ON tgconstraint = copies.oid AND tgtype & 8 > 0 AND tgenabled ${FIRES}
      GROUP BY original
    )
    SELECT k.oid, k.conrelid AS "childOid", k.confrelid AS "parentOid", coalesce(actions.names, '{}') AS "triggerNames",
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
    FROM copies JOIN pg_constraint k ON k.oid = copies.oid AND copies.original = copies.oid
    LEFT JOIN actions USING (original)
    ORDER BY k.oid`);
}
