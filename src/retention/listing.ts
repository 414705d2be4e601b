import type { Column } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { isTimeout, messageOf, sqlState } from "../db/errors.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import {
  bytesIn,
  entriesIn,
  type KeyList,
  keysOf,
  ListWriter,
  rowsIn,
  savedTable,
  USUAL_LIST_ROWS,
} from "../drain/lists/key-list.ts";
import { KeyRanges, type Listed } from "../drain/lists/key-range.ts";
import { keysInMemory } from "../drain/lists/keys.ts";
import { listRows } from "../drain/lists/list-rows.ts";
import { startPasses } from "../drain/lists/passes.ts";
import { DrainError, failure } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { byTable } from "../rows/row.ts";
import { subjectOf } from "./index-advice.ts";
import { ranked, ranksTooLow } from "./newest.ts";
import { type Expiries, type Expiry, isCandidate, isExpired, isStillExpired, type Resolved } from "./policy.ts";
import { canShift, hasSideEffects } from "./shifting.ts";
import type { RunState } from "./types.ts";

/** For all of a run's lists together, which a process holds in memory. */
const MOST_MEGABYTES = 25;

/** Lists, on one snapshot, the rows of each expiry whose filter can shift. An orphan's parent may still be there. */
export async function listAtStart(engine: Engine, state: RunState, all: Expiries): Promise<void> {
  await engine.db.readAtLength(async (tx) => {
    state.lists.clear();
    for (const each of all) {
      if (await canShift(tx, each.expiry, all)) await list(tx, engine, state, each, isCandidate);
    }
  });
}

/**
 * Lists the rows that have expired by now: among those on the expiry's list, if it has one. They come in as few lists
 * as hold them, since only rows of one list can go together.
 */
export async function listExpired(engine: Engine, state: RunState, resolved: Resolved): Promise<KeyList[]> {
  const { expiry } = resolved;
  const lists = state.lists.get(expiry.setting);
  if (!lists) return engine.db.readAtLength((tx) => list(tx, engine, state, resolved, isExpired));
  const writer = new ListWriter();
  for (const each of lists) {
    const found = await engine.db.readAtLength(async (tx) => {
      const listed = listedRows(expiry, [each], await isStillExpired(tx, expiry, state.run.cutoff, each));
      const passes = startPasses(each.rows);
      return (await new KeyRanges(listed).next(passes, each.rows))?.find(tx, passes);
    });
    const entries = found?.length ? entriesIn(keysOf(each)) : [];
    for (const [physical, rows] of byTable(found ?? []))
      writer.add(
        { ...each, ...savedTable(physical) },
        rows.map(({ position }) => entries[position] as string),
      );
  }
  const left = writer.flush();
  state.lists.set(expiry.setting, left);
  return left;
}

/** For a sweep of those rows on some lists that meet `where`. */
export function listedRows({ source, setting }: Expiry, lists: readonly KeyList[], where: Sql): Listed {
  return { source, keys: keysInMemory(lists), where, guard: { condition: raw("true"), text: setting } };
}

async function list(
  tx: Connection,
  engine: Engine,
  state: RunState,
  { expiry, schema: { graph } }: Resolved,
  matches: typeof isExpired,
): Promise<KeyList[]> {
  const { source, setting, newest } = expiry;
  const { cutoff } = state.run;
  const rows = newest
    ? {
        from: ranked(expiry, newest),
        where: sql`${ranksTooLow(newest)} AND ${isCandidate({ ...expiry, where: undefined }, cutoff)}`,
      }
    : { where: matches(expiry, cutoff) };
  // Rows that take nothing with them fill a batch at a time. But each batch of `keepNewest` checks all its list's groups.
  const goesWhole = !newest && graph.foreignKeys.length === 0 && !hasSideEffects(graph);
  const { batchSize } = engine.config;
  const { lists, isCut } = await listRows(tx, {
    source,
    ...rows,
    order: listOrder(expiry),
    firstRows: goesWhole ? batchSize : Math.min(batchSize, USUAL_LIST_ROWS),
    mostBytes: MOST_MEGABYTES * 1e6 - bytesIn([...state.lists.values()].flat()),
  }).catch((error) => Promise.reject(explained(expiry, error)));
  state.lists.set(setting, lists);
  if (isCut) state.findings.push(finding("list_full", { setting, megabytes: MOST_MEGABYTES, rows: rowsIn(lists) }));
  return lists;
}

/** Oldest first, and a group's rows together, so that a list has few groups to check. */
function listOrder({ source, time, newest }: Expiry): Sql | undefined {
  const own = ({ sqlName }: Column): string => `${source.table.alias}.${sqlName}`;
  const { column } = newest?.order ?? time ?? {};
  return column && raw([...(newest?.per ?? []).map((each) => `${own(each)} DESC`), own(column)].join(", "));
}

function explained(expiry: Expiry, error: unknown): unknown {
  if (isTimeout(error))
    return failure(finding("listing_timed_out", { setting: expiry.setting, toIndex: subjectOf(expiry) }));
  if (expiry.expiresAt === undefined || !sqlState(error)?.startsWith("22")) return error;
  const problem = `${expiry.setting} fails on a row of ${expiry.source.table.label}: ${messageOf(error)}.`;
  return new DrainError("failed", "database_error", `${problem} Correct that row, or have expiresAt give NULL for it.`);
}
