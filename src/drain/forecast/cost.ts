import type { Graph } from "../../catalog/graph.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import type { Spread } from "../../preflight/spread.ts";
import type { Counts } from "../types.ts";
import { readWalSettings, withStorage } from "./storage.ts";
import { type Change, revisitsOf, shareImagedAgain, walOf } from "./wal.ts";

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
  /** A policy's. With an index on it, the rows are taken in its order. */
  readonly timeColumn?: string;
  /** The partitions that go whole, and how many of the counted rows go with them. */
  readonly dropped?: { readonly tables: readonly Table[]; readonly rowsByTable: Record<string, number> };
}

export interface Costing {
  readonly cost?: Cost;
  readonly findings: readonly Finding[];
}

/** The space of a smaller table is not worth a warning. */
const SMALL_TABLE_BYTES = 8 * 2 ** 20;

type Density = Pick<Spread, "pagesPerRow">;

/** What changing these rows costs. It never fails: where the sizes cannot be read, it gives no cost. */
export function estimateCost(db: Database, work: Work, counts: Counts, density: Density): Promise<Costing> {
  return db.readAtLength((tx) => addUp(tx, work, counts, density)).catch(() => ({ findings: [] }));
}

async function addUp(tx: Connection, work: Work, counts: Counts, density: Density): Promise<Costing> {
  const settings = await readWalSettings(tx);
  const { pageBytes, imageBytes, maxWalBytes } = settings;
  const changes = changesOf(work, counts, density);
  const parts = (await withStorage(tx, changes, pageBytes)).map(({ storage: stored, ...change }) => {
    const storage = { ...stored, rows: Math.max(stored.rows, change.deleted + change.updated) };
    return { change, storage, onceBytes: walOf(storage, change, work, settings) };
  });
  const imagedAgain = shareImagedAgain(
    parts.reduce((sum, { onceBytes }) => sum + onceBytes, 0),
    maxWalBytes,
  );
  const cost = { walBytes: 0, reusableBytes: 0, maxWalBytes };
  const findings: Finding[] = [];
  for (const { change, storage, onceBytes } of parts) {
    const { rows, rowBytes, heapPages, toastPages, indexPages } = storage;
    const walBytes = onceBytes + imagedAgain * revisitsOf(storage, change) * imageBytes;
    const bytes = (heapPages + toastPages + indexPages) * pageBytes;
    const usedBytes = Math.min(bytes, rows * rowBytes + (toastPages + indexPages) * pageBytes);
    const share = change.deleted / rows;
    cost.walBytes += Math.round(walBytes);
    cost.reusableBytes += Math.round(share * usedBytes);
    if (share <= 0.5 || bytes < SMALL_TABLE_BYTES) continue;
    const bytesAfter = Math.max(pageBytes, (1 - share) * usedBytes);
    findings.push(finding("space_not_returned", { table: change.table, share, bytes, bytesAfter, walBytes }));
  }
  return { cost, findings };
}

function changesOf(work: Work, { deletedByTable, updatedByTable }: Counts, density: Density): Change[] {
  const parentsOf = ({ parent }: ForeignKey): number => deletedByTable[parent.table.label] ?? 0;
  const keys = work.graphs.flatMap(({ foreignKeys }) => foreignKeys);
  const waysInto = Map.groupBy(
    keys.filter((key) => key.role !== "protect" && parentsOf(key) > 1),
    ({ child }) => child.table.label,
  );
  const roots = new Set(work.graphs.map(({ root }) => root.table.label));
  const changes = [...tablesOf(work)].map(([table, tables]): Change => {
    const ways = waysInto.get(table) ?? [];
    const timeColumns = tables
      .flatMap(({ indexes }) => indexes.flatMap(({ columns }) => columns))
      .filter((name): name is string => name === work.timeColumn && roots.has(table));
    return {
      table,
      tables,
      deleted: Math.max(0, (deletedByTable[table] ?? 0) - (work.dropped?.rowsByTable[table] ?? 0)),
      updated: updatedByTable[table] ?? 0,
      pagesPerRow: density.pagesPerRow(table),
      isLocked: work.graphs.some((graph) => tables.some((each) => graph.foreignKeysTo(each).length > 0)),
      columns: [...timeColumns.slice(0, 1), ...ways.flatMap(({ pairs }) => pairs.map(({ child }) => child.name))],
      parents: timeColumns.length > 0 ? Number.POSITIVE_INFINITY : Math.max(1, ...ways.map(parentsOf)),
    };
  });
  return changes.filter(({ deleted, updated }) => deleted + updated > 0);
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
