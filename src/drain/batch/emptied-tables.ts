import type { Graph } from "../../catalog/graph.ts";
import { APPLICATION_SCHEMA } from "../../catalog/names.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, raw } from "../../db/sql.ts";
import { finding } from "../../findings/catalogue.ts";
import { Rollback } from "./rollback.ts";

// No tuple counter shows a DROP or a TRUNCATE by a batch's trigger or hook. Holds and archives must know of those.

/**
 * The cursor keeps the catalog as it was before the batch, and is worked out only when it is read. It gives the tables
 * that have lost their file since, under a lock of our own, each with its oid and those of the tables that it is part of.
 */
export const WATCH_TABLES = catalog`
  DECLARE pgdrain_emptied CURSOR FOR
  SELECT nspname || '.' || relname, (
    WITH RECURSIVE above (oid) AS (SELECT c.oid UNION SELECT inhparent FROM above JOIN pg_inherits ON inhrelid = above.oid)
    SELECT string_agg(oid::text, ' ') FROM above)
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE pg_stat_get_xact_tuples_deleted('pg_class'::regclass) + pg_stat_get_xact_tuples_updated('pg_class'::regclass) > 0
    AND relkind = 'r' AND ${raw(APPLICATION_SCHEMA)} AND CASE WHEN pg_relation_filenode(c.oid) IS DISTINCT FROM relfilenode
      THEN c.oid = ANY (ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock')) END`;

/** Queues the reading of that cursor into `labels`. It is a rollback if one of the tables has a hold. */
export function readEmptied(tx: Connection, { held }: Graph, labels: string[]): void {
  tx.queue(raw("FETCH ALL FROM pgdrain_emptied"), ({ rows }) => {
    labels.push(...rows.map(([label]) => label as string));
    const oids = new Set(rows.flatMap(([, above = ""]) => above.split(" ")));
    const table = [...held].find(({ oid }) => oids.has(oid))?.label;
    if (table) throw new Rollback("bypassed", { finding: finding("protect_bypassed", { table }) });
  });
}
