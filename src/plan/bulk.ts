import type { Schema } from "../catalog/load.ts";
import type { Database } from "../db/database.ts";
import { type BulkJob, KeyRanges, MOST_RANGE_KEYS, passKeys } from "../drain/bulk/key-range.ts";
import { endPass, type Passes, startPasses } from "../drain/bulk/passes.ts";
import { addTallies } from "../drain/counts.ts";
import { DrySweep } from "../drain/sweep/dry-sweep.ts";
import { skipFindings } from "../findings/skipped.ts";
import { Ledger } from "../preflight/ledger.ts";
import { canReadRows } from "../preflight/schema-findings.ts";
import { byTable } from "../rows/row.ts";
import { type Plan, planDrain } from "./drain.ts";

export interface BulkPlan extends Plan {
  /** The chosen rows that would stay, by cause. */
  readonly skippedByKey: Record<string, number>;
}

/** What a bulk job would do. Changes nothing, and works on a read-only connection. */
export async function planBulk(db: Database, schema: Schema, job: BulkJob): Promise<BulkPlan> {
  const { graph } = schema;
  const plan = await planDrain(db, schema);
  if (!canReadRows(plan.findings)) return { ...plan, skippedByKey: {} };
  const ledger = new Ledger((physical) => graph.root.physicalTables.includes(physical));
  const passes = startPasses(job.keys.count);
  let skippedByKey: Record<string, number> | undefined;
  while (!skippedByKey) {
    await dryPass(db, schema, job, ledger, passes);
    skippedByKey = endPass(passes);
  }
  const rowsBy = graph.foreignKeys.map((foreignKey) => ledger.byKey.get(foreignKey) ?? 0);
  return {
    ...plan,
    edges: plan.edges.map((edge, i) => ({ ...edge, rows: rowsBy[i] })),
    rowsByTable: ledger.deletedByTable,
    updatedByTable: ledger.updatedByTable,
    skippedByKey,
    findings: [...skipFindings(skippedByKey, "warning"), ...plan.findings],
  };
}

async function dryPass(db: Database, schema: Schema, job: BulkJob, ledger: Ledger, passes: Passes): Promise<void> {
  const ranges = new KeyRanges(schema, job);
  const sweep = new DrySweep(db, schema, ledger);
  for (;;) {
    const range = await ranges.next(passes, MOST_RANGE_KEYS);
    if (!range) break;
    const rows = await db.readAtLength((tx) => range.find(tx, passes));
    for (const physical of byTable(rows).keys()) await sweep.sweep(range.target(physical, passes));
    const staying = rows.filter((row) => !ledger.gone.has(row));
    range.keepOnly(passes, staying);
    passKeys(passes, range.end, staying);
  }
  passes.skippedByKey = addTallies(passes.skippedByKey, sweep.skippedByKey);
}
