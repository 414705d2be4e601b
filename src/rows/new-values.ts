import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { sql } from "../db/sql.ts";
import { asText, useExactText } from "./shape.ts";

/** What these foreign keys write when their parent goes. By column: the SQL for the text of its new value. */
export async function valuesSetBy(tx: Connection, foreignKeys: readonly ForeignKey[]): Promise<Map<string, string>> {
  const values = new Map<string, string>();
  for (const { setColumns, action, placeholder, child } of foreignKeys)
    for (const [i, { name }] of setColumns.entries()) {
      const byDefault = action === "SET DEFAULT" && (await defaultOf(tx, child.table, name));
      values.set(name, placeholder?.[i] ?? (byDefault ? asText(byDefault) : "NULL"));
    }
  return values;
}

function defaultOf(tx: Connection, table: Table, column: string): Promise<string | undefined> {
  const end = useExactText(tx, { search_path: "pg_catalog" });
  return tx
    .value(sql`
      SELECT '(' || coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)) || ')::' || format_type(atttypid, atttypmod)
      FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
      WHERE attrelid = ${table.oid} AND attname = ${column}`)
    .then((expression) => {
      end();
      return expression;
    });
}
