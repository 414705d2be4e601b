import { APPLICATION_SCHEMA } from "../catalog/names.ts";
import type { Connection } from "../db/connection.ts";
import { catalog, raw } from "../db/sql.ts";

/** By schema: a digest that is the same for schemas whose tables, columns and foreign keys are alike. */
export async function readLayouts(tx: Connection): Promise<Map<string, string>> {
  tx.set("enable_seqscan", "on");
  const layouts = await tx.rows<[string, string]>(catalog`
    SELECT nspname, sum(hashtextextended((relname, attname, attrelid IN (
             SELECT conrelid FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' AND attnum = ANY (conkey)))::text, 0))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE relkind IN ('r', 'p', 'm', 'f') AND NOT relispartition AND NOT attisdropped AND ${raw(APPLICATION_SCHEMA)}
    GROUP BY nspname`);
  return new Map(layouts);
}
