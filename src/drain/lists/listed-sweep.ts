import type { Table } from "../../catalog/types.ts";
import type { Database } from "../../db/database.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import type { CtidSet } from "../../rows/ctid-set.ts";
import { chunkSize, START_PACE } from "../../rows/pace.ts";
import { byTable } from "../../rows/row.ts";
import type { Selection } from "../../rows/select.ts";
import { addTallies } from "../counts.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import { linkWitness, withLinks } from "../sweep/leftovers.ts";
import type { RowRanges, SweepTarget } from "../sweep/ranges.ts";
import { startSweep } from "../sweep/state.ts";
import { latestPaces, Sweep, type Witness } from "../sweep/sweep.ts";
import { USUAL_LIST_ROWS } from "./key-list.ts";
import { type KeyRange, KeyRanges, type Listed } from "./key-range.ts";
import { closeKeys, isWide, type ListedState, type Passes } from "./passes.ts";

const ALL = Number.POSITIVE_INFINITY;

/**
 * One pass over the open keys, for a sweep or its dry run: range by range, and in each table by table. It gives what
 * to sweep next, and nothing between two ranges. `gone` has the rows that a dry run would have deleted.
 */
export async function* passOver(
  db: Database,
  listed: Listed,
  state: ListedState,
  rangeSize: () => number,
  gone?: CtidSet,
): AsyncGenerator<{ range: KeyRange; target: SweepTarget } | undefined> {
  const { passes } = state;
  const ranges = new KeyRanges(listed);
  for (;;) {
    const size = isWide(passes) ? USUAL_LIST_ROWS : rangeSize();
    const range = await ranges.next(passes, state.range ? ALL : size, state.range?.end);
    if (!state.range) {
      if (!range) return;
      const found = range.onlyTable ? [] : await db.readAtLength((tx) => range.find(tx, passes));
      const tables = range.onlyTable ? [range.onlyTable] : [...byTable(found).keys()];
      state.range = { end: range.end, tables: tables.map(({ oid, label }) => ({ oid, label })), isSwept: false };
    }

    const inHand = state.range;
    while (inHand.tables[0]) {
      // The keys of a table that has been restored under another oid stay open, for the next pass.
      const physical = listed.source.physicalTables.find(({ oid }) => oid === inHand.tables[0]?.oid);
      const following: RowRanges["following"] = async (rows) =>
        physical && (await ranges.next({ ...passes, passed: inHand.end }, rows))?.placeIn(physical);
      if (range && physical) yield { range, target: range.target(physical, passes, inHand, following) };
      inHand.tables.shift();
      inHand.isSwept = false;
      state.sweep = { ...startSweep(), pace: state.sweep.pace, guarded: state.sweep.guarded };
    }

    // Batches have closed the keys of the rows that went, so mostly there is nothing to look for.
    const rest = await ranges.next(passes, ALL, inHand.end);
    const staying = rest ? await db.readAtLength((tx) => rest.find(tx, passes)) : [];
    const taken = staying.filter((row) => gone?.has(row)).map(({ position }) => position);
    closeKeys(passes, taken);
    const guarded = staying.filter((row) => !row.isAllowed && !gone?.has(row)).length;
    if (guarded > 0) passes.skippedByKey = addTallies(passes.skippedByKey, { guard_fails: guarded });
    passes.passed = inHand.end;
    state.range = undefined;
    yield undefined;
  }
}

/**
 * Sweeps the rows of one pass. Each batch closes the keys of the rows that it takes, unless the caller `looksAgain`
 * for the rows that are left. Moves `state` on in place.
 */
export function listedSweep(slice: Slice, listed: Listed, state: ListedState, looksAgain = false): Stepper {
  state.sweep.pace ??= latestPaces.get(listed.source.table);
  const rangeSize = (): number => chunkSize(state.sweep.pace ?? START_PACE, slice.chunkRows);
  const turns = passOver(slice.engine.db, listed, state, rangeSize);
  const links = linkWitness(slice.schema.graph, state);

  let inHand: { range: KeyRange; sweep: Stepper } | undefined;
  return withLinks(slice, state, {
    async step(): Promise<boolean> {
      if (!inHand) {
        const { done, value } = await turns.next();
        if (done || !value) return !!done;
        const { range, target } = value;
        const witness = looksAgain ? links : closingKeys(range, target.ranges.physical, state.passes, links);
        inHand = { range, sweep: new Sweep(slice, target, state.sweep, witness) };
      }
      if (!(await inHand.sweep.step())) return false;
      if (looksAgain && inHand.range.onlyTable) inHand.range.keepFound(state.passes, []);
      inHand = undefined;
      return false;
    },
  });
}

/** Adds to `links` a query for the keys whose rows stay, so that each batch closes the others. */
function closingKeys(range: KeyRange, physical: Table, passes: Passes, links: Witness): Witness {
  const staying = (going: Selection): Sql =>
    range.rowsQuery(sql`(tableoid = ${physical.oid}::oid AND ${going.where}) IS NOT TRUE`);
  // A row with a tombstone is still there afterwards, so it must be told beforehand which rows go.
  const locksFirst = !!physical.tombstone;
  return {
    locksFirst,
    before: (rows, isExact) => [...links.before(rows, isExact), ...(isExact ? [staying(rows)] : [])],
    after: locksFirst ? [] : [range.rowsQuery(raw("true"))],
    unlessPicked: range.onlyTable && range.size,
    note(reads, isExact, skippedByKey): void {
      links.note(reads, isExact, skippedByKey);
      if (reads) range.keepFound(passes, (isExact ? reads.before.at(-1) : reads.after[0]) ?? []);
      passes.skippedByKey = addTallies(passes.skippedByKey, skippedByKey);
    },
  };
}
