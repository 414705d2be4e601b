import type { Connection } from "../db/connection.ts";
import { isTimeout } from "../db/errors.ts";
import { raw, type Sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { bytesIn, type KeyList, ListWriter, rowsIn } from "../drain/lists/key-list.ts";
import { listRows } from "../drain/lists/list-rows.ts";
import { keysWhere } from "../drain/lists/listed-rows.ts";
import { DrainError, describeFinding } from "../errors.ts";
import { CtidSet } from "../rows/ctid-set.ts";
import { type Expiry, isCandidate, isExpired, type Resolved } from "./policy.ts";
import { canShift } from "./shifting.ts";
import type { RunState } from "./types.ts";

/** For all of a run's lists together, which a process holds in memory. */
const MOST_MEGABYTES = 25;

/** Lists, on one snapshot, the rows of each expiry whose filter can shift. An orphan's parent may still be there. */
export async function listAtStart(engine: Engine, state: RunState, all: readonly Resolved[]): Promise<void> {
  const graphs = all.map(({ schema }) => schema.graph);
  await engine.db.readAtLength(async (tx) => {
    state.lists.clear();
    for (const { expiry } of all) {
      if (await canShift(tx, expiry, graphs))
        await list(tx, engine, state, expiry, isCandidate(expiry, state.run.cutoff));
    }
  });
}

/** Lists the rows that have expired by now: among those on the expiry's list, if it has one. */
export async function listExpired(engine: Engine, state: RunState, expiry: Expiry): Promise<KeyList[]> {
  const where = isExpired(expiry, state.run.cutoff);
  if (state.lists.has(expiry.setting)) return narrowList(engine, state, expiry, where);
  return engine.db.readAtLength((tx) => list(tx, engine, state, expiry, where));
}

/** Keeps the rows that meet `where`, in as few lists as hold them: only rows of one list can go together. */
export async function narrowList(
  engine: Engine,
  state: RunState,
  { setting, source }: Expiry,
  where: Sql,
  gone = new CtidSet(),
): Promise<KeyList[]> {
  const writer = new ListWriter();
  for (const each of state.lists.get(setting) ?? []) {
    for (const row of await engine.db.readAtLength((tx) => keysWhere(tx, source, each, where)))
      if (!gone.has(row)) writer.add(each, row.key);
  }
  const lists = writer.flush();
  state.lists.set(setting, lists);
  return lists;
}

async function list(tx: Connection, engine: Engine, state: RunState, expiry: Expiry, where: Sql): Promise<KeyList[]> {
  const { source, setting, time } = expiry;
  const { lists, isCut } = await listRows(tx, {
    source,
    where,
    order: raw(`${source.table.alias}.${time.column.sqlName}`),
    firstRows: engine.config.batchSize,
    mostBytes: MOST_MEGABYTES * 1e6 - bytesIn([...state.lists.values()].flat()),
  }).catch((error) => Promise.reject(isTimeout(error) ? tooSlow(expiry) : error));
  state.lists.set(setting, lists);
  if (isCut) {
    const problem = `${setting} matches more rows than a run can list in ${MOST_MEGABYTES} MB, so this run is limited to ${rowsIn(lists)} of them.`;
    state.findings.push({ code: "list_full", severity: "warning", problem, remedy: "Run it again for the rest." });
  }
  return lists;
}

function tooSlow({ setting, source, time }: Expiry): DrainError {
  const problem = `${setting}: listing the rows that match timed out.`;
  const remedy = `Index ${source.table.label}.${time.column.name} and what the filter looks up, or begin with a longer olderThan.`;
  const finding = { code: "listing_timed_out", severity: "error", problem, remedy } as const;
  return new DrainError("failed", finding.code, describeFinding(finding), [finding]);
}
