import type { Table } from "../../catalog/types.ts";
import type { Storage, WalSettings } from "./storage.ts";

/** One table's part in the work. */
export interface Change {
  readonly table: string;
  readonly tables: readonly Table[];
  readonly deleted: number;
  readonly updated: number;
  readonly pagesPerRow: number;
  /** Its rows are locked before they go, which is a record too. */
  readonly isLocked: boolean;
  /** Those in whose order its rows are taken, and how many parents these lead to. One parent's rows come in physical order. */
  readonly columns: readonly string[];
  readonly parents: number;
}

/** A WAL record that deletes or locks a row, or adds an index entry. */
const RECORD_BYTES = 64;
/** VACUUM's records for a page, and for each row or entry in it. */
const VACUUM_BYTES = { page: 150, row: 3 };
const TOAST_CHUNKS_A_PAGE = 4;
/** What compression leaves of a row in an archive. */
const ARCHIVED_SHARE = 0.5;
/** Half the default `batchSize`, since most batches are sized by their time. */
const USUAL_BATCH_ROWS = 12_500;

/** A record for each row, and an image of each page that changes. */
export function walOf(
  storage: Storage,
  change: Change,
  work: { isArchived: boolean; isVacuumed?: boolean },
  settings: WalSettings,
): number {
  const { rows, rowBytes, heapPages, toastPages, indexes, indexPages, shuffledIndexPages } = storage;
  const { deleted, updated } = change;
  const { pageBytes, imageBytes, logsHints, maxWalBytes } = settings;
  const changed = deleted + updated;
  const goneToastPages = (toastPages * deleted) / rows;
  const copies = work.isArchived ? ARCHIVED_SHARE * changed * rowBytes + goneToastPages * pageBytes : 0;
  if (!storage.isLogged) return copies;

  // The pages that hold the rows: their share if they lie side by side, and at most as many as rows at random would hit.
  const share = changed / rows;
  const atRandom = (pages: number, rowsAPage = rows / Math.max(1, pages)): number =>
    pages * (1 - (1 - share) ** Math.max(1, rowsAPage));
  const [fewest, most] = [share * heapPages, atRandom(heapPages)];
  const heap = Math.min(most, changed * change.pagesPerRow || fewest);
  const scatter = heap > fewest ? (heap - fewest) / (most - fewest) : 0;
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

/** Rows that do not lie in the order in which they are taken bring one batch after another back to the same pages. */
export function revisitsOf({ heapPages, disorder, isLogged }: Storage, change: Change): number {
  const rows = change.deleted + change.updated;
  const batches = Math.min(change.parents, Math.ceil(rows / USUAL_BATCH_ROWS));
  const pagesOf = (some: number): number => heapPages * (1 - Math.exp(-some / heapPages));
  return isLogged ? disorder * (batches * pagesOf(rows / batches) - pagesOf(rows)) : 0;
}

/**
 * Half of max_wal_size brings on a checkpoint, after which each page is imaged anew. Where only a share of the work's
 * pages fits before that, this is the share of visits at random that meet a page with no image since the last one.
 */
export function shareImagedAgain(onceBytes: number, maxWalBytes: number): number {
  const fitting = maxWalBytes / 2 / onceBytes;
  return fitting >= 1 ? 0 : fitting / -Math.log(1 - fitting);
}
