import { columnNames } from "../catalog/expressions.ts";
import type { Database } from "../db/database.ts";
import { isTimeout } from "../db/errors.ts";
import { exactValue } from "../db/exact-text.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import type { Cursor, Target } from "./cursor.ts";
import { withReadAhead } from "./read-ahead.ts";
import { CTID, identityOf } from "./row.ts";
import { fromSelection, narrowed } from "./select.ts";

/** The rows of one target from a cursor on, in physical order. */
export interface CtidBuffer {
  readonly start: Cursor;
  readonly ctids: readonly string[];
  /** The identity of the first of them, or with `byKey` of all, column by column. */
  readonly keys: readonly string[][];
  /** Where the next read starts; undefined if these are the last rows. */
  readonly end?: string;
}

const BUFFER_ROWS = 50_000;
const MOST_INDEX_TIMEOUTS = 3;
export const MOST_BLOCKS = 2_048;
/** A table that has no more matching rows than this, or with no index no more blocks, is read together with others. */
const SMALL = { rows: 1_000, blocks: 128 };

export const blockOf = (ctid: string): number => Number.parseInt(ctid.slice(1), 10);
export const startOf = (block: number): string => `(${block},0)`;
export const between = (after: string, end: string): Sql => sql`ctid > ${after}::tid AND ctid <= ${end}::tid`;

export function sizeInBlocks({ rows }: Target): Sql {
  return raw(`pg_relation_size(${rows.physical.oid}) / current_setting('block_size')::int`);
}

/**
 * Gives the table's size, the ctids and each column of the keys. An index yields a block's rows in no order.
 * A row that is updated all the time has always left its ctid, so the few rows that a pass leaves go by key in the next.
 */
function listQuery(target: Target, where: Sql, limit: number): Sql {
  const keyColumns = identityOf(target.rows.physical).filter((column) => column !== CTID);
  const keyed = target.byKey ? limit : SMALL.rows;
  const keys = keyColumns.map((column) =>
    raw(`, json_agg(${exactValue(column)}::text) FILTER (WHERE pgdrain_number <= ${keyed})`),
  );
  return sql`
    SELECT ${sizeInBlocks(target)}, array_to_string(array_agg(ctid), ' ')${join(keys, "")} FROM (
      SELECT *, row_number() OVER (ORDER BY ctid) AS pgdrain_number
      FROM (SELECT ${columnNames([CTID, ...keyColumns])} FROM ${fromSelection(target.rows)} WHERE ${where} LIMIT ${limit}) found
      ORDER BY 1) sorted`;
}

function readList([blocks, ctids, ...keys]: readonly string[] = []): { blocks: number } & Omit<CtidBuffer, "start"> {
  return { blocks: Number(blocks), ctids: ctids?.split(" ") ?? [], keys: keys.map((list) => JSON.parse(list ?? "[]")) };
}

/** Reads several targets from their starts in one round trip, and gives all before the first that is not small. */
export async function readSmall(db: Database, targets: readonly Target[], starts: Cursor[]): Promise<CtidBuffer[]> {
  const steps = targets.map(({ rows, hasIndex }) => ({
    rows: hasIndex ? rows : narrowed(rows, between("(0,0)", startOf(SMALL.blocks))),
  }));
  const limit = SMALL.rows + 1;
  const queries = steps.map(({ rows }, i) => listQuery(targets[i] as Target, rows.where, limit));
  const results = await withReadAhead(db, { steps, limit }, () => db.readAll(queries)).catch((error) =>
    isTimeout(error) ? [] : Promise.reject(error),
  );
  const lists = results.map(({ rows }, i) => ({ ...readList(rows[0]), start: starts[i] as Cursor }));
  const large = lists.findIndex(
    ({ ctids, blocks }, i) => ctids.length > SMALL.rows || (!targets[i]?.hasIndex && blocks > SMALL.blocks),
  );
  return large < 0 ? lists : lists.slice(0, large);
}

/**
 * An index gives many ctids at once, but each further read walks over all the entries before them, and under an old
 * snapshot these never go away. Scanning blocks has no such cost, but is wasted where the rows are sparse.
 * So it scans until it has wasted as many blocks as the index would revisit, and then reads the index again.
 */
export async function readLarge(db: Database, target: Target, cursor: Cursor): Promise<CtidBuffer> {
  const { after, rowsPassed, indexTimeouts, scanTimeouts, blocksWasted } = cursor;
  const revisits = rowsPassed < BUFFER_ROWS ? 0 : Math.min(rowsPassed, blockOf(after));
  const byIndex = target.hasIndex && indexTimeouts < MOST_INDEX_TIMEOUTS && blocksWasted >= revisits;
  const limit = Math.ceil(BUFFER_ROWS / 8 ** Math.min(indexTimeouts, MOST_INDEX_TIMEOUTS - 1));
  const scanBlocks = Math.ceil(MOST_BLOCKS / 8 ** scanTimeouts);
  const scanEnd = blockOf(after) + scanBlocks;
  const where = byIndex
    ? sql`${target.rows.where} AND (ctid > ${after}::tid) IS TRUE`
    : narrowed(target.rows, between(after, startOf(scanEnd))).where;
  // A bitmap scan is the one use of an index that yields blocks in physical order.
  const settings = ["enable_indexscan = off", "enable_bitmapscan = on", "synchronize_seqscans = off"];
  const statements = [...settings.map((setting) => raw(`SET LOCAL ${setting}`)), listQuery(target, where, limit)];

  try {
    // Neighbouring blocks gain nothing from readers.
    const reach = { steps: byIndex ? [{ rows: { ...target.rows, where } }] : [], limit };
    const list = readList((await withReadAhead(db, reach, () => db.readAll(statements))).at(-1)?.rows[0]);
    // The LIMIT can cut a block short, so a full buffer leaves its last block to the next.
    const cutAt = list.ctids.length < limit ? undefined : blockOf(list.ctids.at(-1) as string);
    const ctids = cutAt === undefined ? list.ctids : list.ctids.filter((ctid) => blockOf(ctid) < cutAt);
    const end = cutAt ?? (byIndex || scanEnd >= list.blocks ? undefined : scanEnd);
    const wasted = byIndex ? 0 : Math.max(0, blocksWasted + (end ?? scanEnd) - blockOf(after) - ctids.length);
    const start = { ...cursor, blocksWasted: wasted };
    return { start, ctids, keys: list.keys, end: end === undefined ? undefined : startOf(end) };
  } catch (error) {
    if (!isTimeout(error) || scanBlocks === 1) throw error;
    const timeouts = byIndex ? { indexTimeouts: indexTimeouts + 1 } : { scanTimeouts: scanTimeouts + 1 };
    return { start: { ...cursor, ...timeouts }, ctids: [], keys: [], end: after };
  }
}
