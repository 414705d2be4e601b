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

/** For physical tables that share a label. Those that were never analyzed are sampled. */
export async function readStorage(tx: Connection, tables: readonly Table[], pageBytes: number): Promise<Storage> {
  const oids = tables.map(({ oid }) => oid);
  const found = await tx.value(catalog`
    SELECT json_build_object('heapPages', sum(pages), 'toastPages', sum(toast), 'isLogged', bool_or(relpersistence = 'p'),
      'indexes', max(indexes), 'indexPages', coalesce(sum(index_pages), 0), 'shuffledIndexPages', coalesce(sum(shuffled), 0),
      'rows', sum(greatest(reltuples, 0) / greatest(relpages, 1) * pages),
      'unanalyzed', array_agg(c.oid::text) FILTER (WHERE pages > 0 AND reltuples <= 0),
      'unvacuumed', greatest(0, 1 - sum(relallvisible) / greatest(sum(pages), 1)),
      'rowBytes', sum(width * pages) / nullif(sum(pages) FILTER (WHERE width IS NOT NULL), 0))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
      LATERAL (SELECT pg_relation_size(c.oid) / ${pageBytes}::int,
        coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0) / ${pageBytes}::int OFFSET 0) sizes (pages, toast),
      LATERAL (SELECT sum(avg_width * (1 - null_frac)) + ${ROW_OVERHEAD}::int FROM pg_stats
        WHERE schemaname = nspname AND tablename = relname AND NOT inherited) widths (width),
      LATERAL (SELECT count(*), sum(size), sum(size * (1 - coalesce((
          SELECT correlation ^ 2 FROM pg_stats WHERE schemaname = nspname AND tablename = relname AND NOT inherited
            AND attname = (SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = indkey[0])), 1)))
        FROM pg_index, LATERAL (SELECT pg_relation_size(indexrelid) / ${pageBytes}::int) sizes (size)
        WHERE indrelid = c.oid) all_indexes (indexes, index_pages, shuffled)
    WHERE c.oid = ANY (${oids}::oid[])`);
  const { unanalyzed, ...known } = JSON.parse(found as string);
  for (const table of tables.filter(({ oid }) => unanalyzed?.includes(oid)))
    known.rows += (await survey(tx, inTable(table, raw("true")), false, async () => 0)).size;
  const [heapPages, rows] = [Math.max(1, known.heapPages), Math.max(1, known.rows)];
  return { ...known, heapPages, rows, rowBytes: known.rowBytes ?? (heapPages * pageBytes) / rows };
}
