import type { Connection } from "../db/connection.ts";
import { catalog } from "../db/sql.ts";
import { TABLES } from "./names.ts";

const MOST_CANDIDATES = 8;

/** The tables with the most tables below them, by any foreign key that deletes or protects. */
export function parentCandidates(tx: Connection): Promise<{ name: string; tablesBelow: number }[]> {
  return tx.objects(catalog`
    WITH RECURSIVE keys AS MATERIALIZED (
      SELECT confrelid, conrelid FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND confdeltype IN ('c', 'a', 'r')
    ), below (root, oid) AS (
      SELECT confrelid, conrelid FROM keys UNION SELECT root, conrelid FROM below JOIN keys ON confrelid = below.oid
    )
    SELECT name, count(*) AS "tablesBelow" FROM below JOIN (${TABLES}) tables ON tables.oid = root
    GROUP BY name ORDER BY 2 DESC, 1 LIMIT ${MOST_CANDIDATES}`);
}

/** The largest tables that have a time column, each with the likeliest one. */
export function retentionCandidates(tx: Connection): Promise<{ name: string; column: string; needsZone: boolean }[]> {
  return tx.objects(catalog`
    SELECT name, quote_ident(attname) AS column, atttypid <> 'timestamptz'::regtype AS "needsZone"
    FROM (${TABLES}) tables, LATERAL (
      SELECT attname, atttypid FROM pg_attribute
      WHERE attrelid = tables.oid AND NOT attisdropped AND atttypid = ANY ('{timestamptz,timestamp,date}'::regtype[])
      ORDER BY attname ~* 'finish|complet|end|delet' DESC, attname ~* 'creat' DESC, attnum LIMIT 1) likeliest
    ORDER BY reltuples DESC, name LIMIT ${MOST_CANDIDATES / 2}`);
}
