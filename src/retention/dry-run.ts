import { from, fromPhysical } from "../catalog/expressions.ts";
import type { Connection } from "../db/connection.ts";
import { condition, sql } from "../db/sql.ts";
import { addTallies, progressOf, total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { RowRanges } from "../drain/sweep/ranges.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { Ledger } from "../preflight/ledger.ts";
import { atCtids } from "../rows/row.ts";
import { candidatesOf } from "./candidates.ts";
import { DryPass } from "./dry-pass.ts";
import { foreseenSizeFindings, limitFindings, type PhaseCounts } from "./limit.ts";
import { narrowList } from "./listing.ts";
import { foreseeDrops } from "./partitions/count.ts";
import { startRun } from "./phases.ts";
import { type Expiry, findPolicy, isCandidate, isExpired, type Resolved, resolveExpiries } from "./policy.ts";
import { overdueSeconds } from "./run.ts";
import type { DryRun, RunState } from "./types.ts";

/** What a run would do now. It changes nothing, and keeps a note of the rows that would have gone instead. */
export async function dryRun(engine: Engine, policy: string): Promise<DryRun> {
  const state = await startRun(engine, policy);
  const { run, findings } = state;
  const all = await resolveExpiries(engine, policy);
  const [own] = all;
  const ledger = new Ledger(
    // A sweep for orphans asks about the rows that the passes before it took.
    (physical) => all.length > 1 || own.expiry.source.physicalTables.includes(physical),
  );
  const skipped: Record<string, number>[] = [];
  const phases: PhaseCounts[] = [];
  const tooMany: Finding[] = [];

  const dropping = findPolicy(engine.config, policy).dropPartitions
    ? await engine.db.readAtLength((tx) => foreseeDrops(tx, own, run))
    : { names: [], detachedRows: 0 };

  for (const [i, { schema, expiry }] of all.entries()) {
    const before = Object.entries(ledger.deletedByTable).map(([table, rows]) => ({ [table]: -rows }));
    if (i === 0 && dropping.detachedRows > 0) ledger.deletedByTable[expiry.source.table.label] = dropping.detachedRows;
    const goneBefore = ledger.gone.copy();
    const isListed = state.lists.has(expiry.setting);
    const pass = async (isRevisit: boolean): Promise<DryPass> => {
      if (isListed && isRevisit)
        await narrowList(engine, state, expiry, () => isCandidate(expiry, run.cutoff), ledger.gone);
      const candidates = allCandidates(engine, state, expiry, isRevisit);
      return new DryPass(engine, schema, expiry, run.cutoff, ledger, goneBefore).run(candidates);
    };
    let last = await pass(false);
    if (isListed && total(last.skippedByKey) > 0) last = await pass(true);
    while (last.freed > 0 && total(last.skippedByKey) > 0) last = await pass(true);
    skipped.push(last.skippedByKey);
    const deletedByTable = addTallies(ledger.deletedByTable, ...before);
    phases.push({ phase: { orphan: i > 0 ? i - 1 : undefined }, deletedByTable, updatedByTable: {} });
    tooMany.push(...(await foreseenSizeFindings(engine.db, run, expiry, own)));
  }

  const unexpiredRows = await countUnexpired(engine, all, run.cutoff, ledger);
  if (unexpiredRows > 0)
    findings.push(finding("cascade_takes_unexpired", { table: own.expiry.source.table.label, rows: unexpiredRows }));
  return {
    policy,
    cutoff: run.cutoff,
    ...progressOf(ledger, []),
    skippedByKey: addTallies(...skipped),
    rowsWithoutTime: await engine.db.readAtLength((tx) => countTimeless(tx, own.expiry)),
    unexpiredRows,
    partitionsToDrop: dropping.names,
    overdueSeconds: await overdueSeconds(engine, run),
    findings: [...findings, ...(tooMany.length > 0 ? tooMany : limitFindings(run, phases))],
  };
}

/** One at a time, since a list is large once it is unpacked. */
function* allCandidates(engine: Engine, state: RunState, expiry: Expiry, newestFirst: boolean): Iterable<RowRanges> {
  const lists = state.lists.get(expiry.setting);
  const parts = lists?.map((list) => ({ list })) ?? expiry.source.physicalTables.map(({ oid }) => ({ leafOid: oid }));
  for (const part of lists && newestFirst ? parts.toReversed() : parts) {
    const candidates = candidatesOf(engine.db, { expiry, cutoff: state.run.cutoff, newestFirst }, part, {});
    if (candidates) yield candidates;
  }
}

async function countTimeless(tx: Connection, { source, time, newest, where }: Expiry): Promise<number> {
  const order = time ?? newest?.order;
  if (!order) return 0;
  return Number(
    await tx.value(
      sql`SELECT count(*) FROM ${from(source)} WHERE ${condition(where)} AND (${order.isSet}) IS NOT TRUE`,
    ),
  );
}

/** The rows of the policy's table that would go although they have not expired, because a cascade leads back to it. */
async function countUnexpired(engine: Engine, all: Resolved[], cutoff: string, { gone }: Ledger): Promise<number> {
  const { expiry } = all[0] as Resolved;
  const cascades = all.flatMap(({ schema }) => schema.graph.foreignKeys.filter(({ role }) => role === "cascade"));
  const reached = new Set(cascades.flatMap(({ child }) => child.physicalTables.map(({ oid }) => oid)));
  let rows = 0;
  for (const physical of expiry.source.physicalTables.filter(({ oid }) => reached.has(oid))) {
    for (const ctids of gone.ctidsIn(physical)) {
      const query = sql`
        SELECT count(*) FROM ${fromPhysical(physical, expiry.source)}
        WHERE ${atCtids(ctids)} AND ${isExpired(expiry, cutoff)}`;
      rows += ctids.length - Number(await engine.db.readAtLength((tx) => tx.value(query)));
    }
  }
  return rows;
}
