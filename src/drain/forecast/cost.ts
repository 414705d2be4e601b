import type { Graph } from "../../catalog/graph.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import type { Spread } from "../../preflight/spread.ts";
import type { Counts } from "../types.ts";
import { readStorage, readWalSettings, type Storage, type WalSettings } from "./storage.ts";

/** Estimates, from the tables' statistics. */
export interface Cost {
  /** The WAL that the work writes, with a policy's own VACUUM. */
  readonly walBytes: number;
  /** What new rows can use after a VACUUM. The files keep their size. */
  readonly reusableBytes: number;
  /** The server's `max_wal_size`: about the most WAL that it keeps, unless a slot or archiving lags. */
  readonly maxWalBytes: number;
}

export interface Work {
  readonly graphs: readonly Graph[];
  readonly isArchived: boolean;
  readonly isVacuumed?: boolean;
  /** The partitions that go whole, and how many of the counted rows go with them. */
  readonly dropped?: { readonly tables: readonly Table[]; readonly rowsByTable: Record<string, number> };
}

export interface Costing {
  readonly cost?: Cost;
  readonly findings: readonly Finding[];
}

/** One table's part in the work. */
interface Change {
  readonly deleted: number;
  readonly updated: number;
  readonly pagesPerRow: number;
  /** Its rows are locked before they go, which is a record too. */
  readonly isLocked: boolean;
}

/** A WAL record that deletes or locks a row, or adds an index entry. */
const RECORD_BYTES = 64;
/** VACUUM's records for a page, and for each row or entry in it. */
const VACUUM_BYTES = { page: 150, row: 3 };
const TOAST_CHUNKS_A_PAGE = 4;
/** What compression leaves of a row in an archive. */
const ARCHIVED_SHARE = 0.5;
/** The space of a smaller table is not worth a warning. */
const SMALL_TABLE_BYTES = 8 * 2 ** 20;

/** What changing these rows costs. It never fails: where the sizes cannot be read, it gives no cost. */
export function estimateCost(
  db: Database,
  work: Work,
  counts: Counts,
  spread: Pick<Spread, "pagesPerRow">,
): Promise<Costing> {
  return db.readAtLength((tx) => addUp(tx, work, counts, spread)).catch(() => ({ findings: [] }));
}

async function addUp(
  tx: Connection,
  work: Work,
  counts: Counts,
  spread: Pick<Spread, "pagesPerRow">,
): Promise<Costing> {
  const settings = await readWalSettings(tx);
  const { pageBytes, maxWalBytes } = settings;
  const cost = { walBytes: 0, reusableBytes: 0, maxWalBytes };
  const findings: Finding[] = [];
  for (const [table, physicalTables] of tablesOf(work)) {
    const deleted = Math.max(0, (counts.deletedByTable[table] ?? 0) - (work.dropped?.rowsByTable[table] ?? 0));
    const updated = counts.updatedByTable[table] ?? 0;
    if (deleted + updated === 0) continue;
    const stored = await readStorage(tx, physicalTables, pageBytes);
    const storage = { ...stored, rows: Math.max(stored.rows, deleted + updated) };
    const isLocked = work.graphs.some((graph) => physicalTables.some((each) => graph.foreignKeysTo(each).length > 0));
    const change = { deleted, updated, isLocked, pagesPerRow: spread.pagesPerRow(table) };
    const walBytes = walOf(storage, change, work, settings);

    const { rows, rowBytes, heapPages, toastPages, indexPages } = storage;
    const bytes = (heapPages + toastPages + indexPages) * pageBytes;
    const usedBytes = Math.min(bytes, rows * rowBytes + (toastPages + indexPages) * pageBytes);
    const share = deleted / rows;
    cost.walBytes += Math.round(walBytes);
    cost.reusableBytes += Math.round(share * usedBytes);
    if (share <= 0.5 || bytes < SMALL_TABLE_BYTES) continue;
    const bytesAfter = Math.max(pageBytes, (1 - share) * usedBytes);
    findings.push(finding("space_not_returned", { table, share, bytes, bytesAfter, walBytes }));
  }
  return { cost, findings };
}

/** By label, the physical tables whose rows the work may change one by one. */
function tablesOf({ graphs, dropped }: Work): Map<string, Table[]> {
  const droppedOids = new Set(dropped?.tables.map(({ oid }) => oid));
  const all = graphs
    .flatMap(({ root, foreignKeys }) => [root, ...foreignKeys.map(({ child }) => child)])
    .flatMap(({ physicalTables }) => physicalTables)
    .filter((physical) => ![physical, ...physical.partitionOf].some(({ oid }) => droppedOids.has(oid)));
  return Map.groupBy(new Map(all.map((each) => [each.oid, each])).values(), ({ label }) => label);
}

/** A record for each row, and an image of each page that changes. */
function walOf(storage: Storage, change: Change, work: Work, settings: WalSettings): number {
  const { rows, rowBytes, heapPages, toastPages, indexes, indexPages, shuffledIndexPages } = storage;
  const { deleted, updated } = change;
  const { pageBytes, imageBytes, logsHints, maxWalBytes } = settings;
  const changed = deleted + updated;
  const goneToastPages = (toastPages * deleted) / rows;
  const copies = work.isArchived ? ARCHIVED_SHARE * changed * rowBytes + goneToastPages * pageBytes : 0;
  if (!storage.isLogged) return copies;

  // The pages that hold the rows: at least their share, and at most as many as rows drawn at random would hit.
  const share = changed / rows;
  const atRandom = (pages: number, rowsAPage = rows / Math.max(1, pages)): number =>
    pages * (1 - (1 - share) ** Math.max(1, rowsAPage));
  const [fewest, most] = [share * heapPages, atRandom(heapPages)];
  const heap = Math.max(fewest, Math.min(most, changed * change.pagesPerRow));
  const scatter = most > fewest ? (heap - fewest) / (most - fewest) : 0;
  const likeHeap = (pages: number, rowsAPage?: number): number =>
    (1 - scatter) * share * pages + scatter * atRandom(pages, rowsAPage);
  // A long value shares its first and last page with others.
  const toast = (likeHeap(toastPages, rows / Math.max(1, toastPages) + 1) * deleted) / changed;
  const rowsAnIndexPage = (rows * indexes) / Math.max(1, indexPages);
  const index =
    likeHeap(indexPages - shuffledIndexPages, rowsAnIndexPage) + atRandom(shuffledIndexPages, rowsAnIndexPage);

  const locks = change.isLocked || work.isArchived ? deleted : 0;
  const records = deleted + locks + goneToastPages * TOAST_CHUNKS_A_PAGE + updated * (2 + indexes);
  const writing = records * RECORD_BYTES + updated * rowBytes + (heap + toast) * imageBytes + copies;
  // A DELETE leaves the indexes to VACUUM, and an UPDATE does not.
  if (!work.isVacuumed) return writing + (index * imageBytes * updated) / changed;
  // Half of max_wal_size brings on a checkpoint, after which VACUUM writes the pages' images again.
  const again = Math.min(1, writing / (maxWalBytes / 2)) * (heap + toast);
  // It also marks pages that lose no row.
  const marked = logsHints ? storage.unvacuumed * (heapPages - heap + toastPages - toast) : 0;
  const vacuum = (heap + toast + index) * VACUUM_BYTES.page + changed * (1 + indexes) * VACUUM_BYTES.row;
  return writing + vacuum + (index + again + marked) * imageBytes;
}
