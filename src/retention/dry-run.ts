import { from, fromPhysical } from "../catalog/expressions.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { condition, join, sql } from "../db/sql.ts";
import { addTallies, progressOf, total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { estimateCost } from "../drain/forecast/cost.ts";
import { dryListedSweep } from "../drain/lists/dry-passes.ts";
import { repeats } from "../drain/lists/passes.ts";
import { DrySweep } from "../drain/sweep/dry-sweep.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { Ledger } from "../preflight/ledger.ts";
import type { CtidSet } from "../rows/ctid-set.ts";
import { atCtids, atRows, type Row } from "../rows/row.ts";
import { runAsWork } from "./cost.ts";
import { foreseenSizeFindings, limitFindings, type PhaseCounts } from "./limit.ts";
import { listedRows } from "./listing.ts";
import { overdueSeconds } from "./overdue.ts";
import { foreseeDrops } from "./partitions/count.ts";
import { startRun } from "./phases.ts";
import {
  type Expiries,
  type Expiry,
  findPolicy,
  isCandidate,
  isExpired,
  type Resolved,
  resolveExpiries,
} from "./policy.ts";
import { parentQueries } from "./reference.ts";
import type { DryRun, Run, RunState } from "./types.ts";
import { sparingUnexpired } from "./unexpired.ts";
import { windows } from "./windows.ts";

/** What a run would do now. It changes nothing, and keeps a note of the rows that would have gone instead. */
export async function dryRun(engine: Engine, policy: string, begun?: Run): Promise<DryRun> {
  const state = await startRun(engine, policy, begun);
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
    : { names: [], tables: [], rows: 0, detachedRows: 0 };

  for (const [i, { schema, expiry }] of all.entries()) {
    const before = Object.entries(ledger.deletedByTable).map(([table, rows]) => ({ [table]: -rows }));
    if (i === 0 && dropping.detachedRows > 0) ledger.deletedByTable[expiry.source.table.label] = dropping.detachedRows;
    const sparing = await sparingUnexpired(engine, run, { schema, expiry });
    skipped.push(await dryPasses(engine, state, { schema: sparing, expiry }, ledger));
    const deletedByTable = addTallies(ledger.deletedByTable, ...before);
    phases.push({
      phase: { orphan: i > 0 ? i - 1 : undefined },
      deletedByTable,
      updatedByTable: ledger.updatedByTable,
    });
    tooMany.push(...(await foreseenSizeFindings(engine.db, run, expiry, own)));
  }

  const unexpiredRows = await countUnexpired(engine, all, run.cutoff, ledger);
  if (unexpiredRows > 0)
    findings.push(finding("cascade_takes_unexpired", { table: own.expiry.source.table.label, rows: unexpiredRows }));
  const progress = progressOf(ledger, []);
  const work = runAsWork(findPolicy(engine.config, policy), all, dropping);
  const costing = await estimateCost(engine.db, work, progress, ledger.spread);
  return {
    policy,
    cutoff: run.cutoff,
    ...progress,
    cost: costing.cost,
    skippedByKey: addTallies(...skipped),
    rowsWithoutTime: await engine.db.readAtLength((tx) => countTimeless(tx, own.expiry)),
    unexpiredRows,
    partitionsToDrop: dropping.names,
    overdueSeconds: await overdueSeconds(engine.db, own.expiry, run.cutoff),
    findings: [...findings, ...(tooMany.length > 0 ? tooMany : limitFindings(run, phases)), ...costing.findings],
  };
}

/** Enters all passes over one table in the ledger. Gives the rows that would be skipped, by cause. */
async function dryPasses(
  { db }: Engine,
  { run: { cutoff }, lists }: RunState,
  { schema, expiry }: Resolved,
  ledger: Ledger,
): Promise<Record<string, number>> {
  const { source, setting, link } = expiry;
  // Only what had gone before this table's turn makes orphans.
  const gone = ledger.gone.copy();
  const narrow = link && ((tx: Connection, rows: Row[]): Promise<Row[]> => withoutParent(tx, link, rows, gone));
  const guard = { condition: isCandidate(expiry, cutoff), text: setting };
  const listed = lists.get(setting);
  if (listed) return dryListedSweep(db, schema, ledger, { ...listedRows(expiry, listed, guard.condition), narrow });

  for (const count = { pass: 0, idlePasses: 0 }; ; ) {
    const sweep = new DrySweep(db, schema, ledger);
    for (const physical of source.physicalTables) {
      const ranges = windows(db, { expiry, physical, cutoff, newestFirst: count.pass > 0 }, {});
      await sweep.sweep({ source, ranges, guard, narrow });
    }
    const skipped = total(sweep.skippedByKey);
    if (!repeats(count, { left: skipped, skipped, isIdle: sweep.freed === 0 })) return sweep.skippedByKey;
  }
}

/** Of some rows of one table, those whose parent would have gone. */
async function withoutParent(tx: Connection, link: ForeignKey, rows: Row[], gone: CtidSet): Promise<Row[]> {
  if (!rows[0]) return rows;
  const parents = await tx.rows<[string, string]>(sql`
    SELECT ctid, pgdrain_table::text || pgdrain_ctid::text
    FROM ${fromPhysical(rows[0].table, link.child)}, LATERAL (${join(parentQueries(link), " UNION ALL ")}) pgdrain_parents
    WHERE ${atRows(rows)}`);
  const held = new Set(parents.filter(([, id]) => !gone.has({ id })).map(([ctid]) => ctid));
  return rows.filter(({ ctid }) => !held.has(ctid));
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
async function countUnexpired(engine: Engine, all: Expiries, cutoff: string, { gone }: Ledger): Promise<number> {
  const { expiry } = all[0];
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
