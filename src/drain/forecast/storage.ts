import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, raw } from "../../db/sql.ts";
import { inTable } from "../../rows/select.ts";
import { survey } from "./survey.ts";

/** What a table takes on disk, with all its partitions. */
export interface Storage {
  readonly rows: number;
  readonly heapPages: number;
  /** Of a row in the heap, without the free space around it. */
  readonly rowBytes: number;
  readonly toastPages: number;
  readonly indexes: number;
  readonly indexPages: number;
  /** Those whose entries are not in the heap's order. */
  readonly shuffledIndexPages: number;
  /** The share of its pages that no VACUUM has marked as visible to all. */
  readonly unvacuumed: number;
  /** From 0, where the rows lie in the order of one of the given columns, to 1. */
  readonly disorder: number;
  readonly isLogged: boolean;
}

export interface WalSettings {
  readonly pageBytes: number;
  /** What the first change of a page after a checkpoint adds to the WAL. */
  readonly imageBytes: number;
  /** A page's image is written for a hint bit too. */
  readonly logsHints: boolean;
  readonly maxWalBytes: number;
}

/** A tuple's header and its line pointer. */
const ROW_OVERHEAD = 28;

export async function readWalSettings(tx: Connection): Promise<WalSettings> {
  const settings = await tx.value(catalog`
    SELECT json_build_object('pageBytes', page, 'maxWalBytes', pg_size_bytes(current_setting('max_wal_size')),
      'logsHints', 'on' IN (current_setting('data_checksums'), current_setting('wal_log_hints')),
      'imageBytes', page * CASE WHEN current_setting('full_page_writes') = 'off' THEN 0
        WHEN current_setting('wal_compression') = 'off' THEN 1 ELSE 0.4 END)
    FROM CAST(current_setting('block_size') AS int) page`);
  return JSON.parse(settings as string);
}

interface Wanted {
  /** The physical tables that share a label. */
  readonly tables: readonly Table[];
  /** For `disorder`. */
  readonly columns: readonly string[];
}

/** Gives each its `storage`. Tables that were never analyzed are counted or sampled. */
export async function withStorage<Each extends Wanted>(
  tx: Connection,
  all: readonly Each[],
  pageBytes: number,
): Promise<(Each & { storage: Storage })[]> {
  const wanted = all.flatMap(({ tables, columns }, part) => tables.map(({ oid }) => ({ part, relid: oid, columns })));
  const found = await tx.rows<[string, string]>(catalog`
    SELECT part, json_build_object('heapPages', sum(pages), 'toastPages', sum(toast), 'isLogged', bool_or(relpersistence = 'p'),
      'indexes', max(indexes), 'indexPages', coalesce(sum(index_pages), 0), 'shuffledIndexPages', coalesce(sum(shuffled), 0),
      'rows', sum(greatest(reltuples, 0) / greatest(relpages, 1) * pages),
      'unanalyzed', array_agg(c.oid::text) FILTER (WHERE pages > 0 AND reltuples <= 0),
      'unvacuumed', greatest(0, 1 - sum(relallvisible) / greatest(sum(pages), 1)),
      'disorder', coalesce(1 - avg(best_order), 0),
      'rowBytes', sum(width * pages) / nullif(sum(pages) FILTER (WHERE width IS NOT NULL), 0))
    FROM json_to_recordset(${JSON.stringify(wanted)}::json) wanted (part int, relid oid, columns text[])
      JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = relnamespace,
      LATERAL (SELECT pg_relation_size(c.oid) / ${pageBytes}::int,
        coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0) / ${pageBytes}::int OFFSET 0) sizes (pages, toast),
      LATERAL (SELECT sum(avg_width * (1 - null_frac)) + ${ROW_OVERHEAD}::int,
          max(correlation ^ 2) FILTER (WHERE attname = ANY (wanted.columns)) FROM pg_stats
        WHERE schemaname = nspname AND tablename = relname AND NOT inherited) stats (width, best_order),
      LATERAL (SELECT count(*), sum(size), sum(size * (1 - coalesce((
          SELECT correlation ^ 2 FROM pg_stats WHERE schemaname = nspname AND tablename = relname AND NOT inherited
            AND attname = (SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = indkey[0])), 1)))
        FROM pg_index, LATERAL (SELECT pg_relation_size(indexrelid) / ${pageBytes}::int) sizes (size)
        WHERE indrelid = c.oid) all_indexes (indexes, index_pages, shuffled)
    GROUP BY part ORDER BY part`);
  const stored = [];
  for (const [part, facts] of found) {
    const each = all[Number(part)] as Each;
    const { unanalyzed, ...known } = JSON.parse(facts);
    for (const table of each.tables.filter(({ oid }) => unanalyzed?.includes(oid)))
      known.rows += (await survey(tx, inTable(table, raw("true")), false, async () => 0)).size;
    const [heapPages, rows] = [Math.max(1, known.heapPages), Math.max(1, known.rows)];
    const rowBytes = known.rowBytes ?? (heapPages * pageBytes) / rows;
    stored.push({ ...each, storage: { ...known, heapPages, rows, rowBytes } });
  }
  return stored;
}
