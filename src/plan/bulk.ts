import type { Schema } from "../catalog/load.ts";
import type { Database } from "../db/database.ts";
import { type BulkJob, listedBy } from "../drain/bulk/job.ts";
import { dryListedSweep } from "../drain/lists/dry-passes.ts";
import { skipFindings } from "../findings/skipped.ts";
import { Ledger } from "../preflight/ledger.ts";
import { canReadRows } from "../preflight/schema-findings.ts";
import { drainCost, type Plan, planDrain } from "./drain.ts";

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
  const skippedByKey = await dryListedSweep(db, schema, ledger, listedBy(schema, job));
  const rowsBy = graph.foreignKeys.map((foreignKey) => ledger.byKey.get(foreignKey) ?? 0);
  const { cost, findings } = await drainCost(db, schema, ledger);
  return {
    ...plan,
    edges: plan.edges.map((edge, i) => ({ ...edge, rows: rowsBy[i] })),
    rowsByTable: ledger.deletedByTable,
    updatedByTable: ledger.updatedByTable,
    skippedByKey,
    cost,
    findings: [...skipFindings(skippedByKey, "warning"), ...plan.findings, ...findings],
  };
}
