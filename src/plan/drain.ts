import { assignmentsBy } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import type { Assignment } from "../catalog/types.ts";
import type { Database } from "../db/database.ts";
import { type BulkJob, listedBy } from "../drain/bulk/job.ts";
import { type Cost, estimateCost } from "../drain/forecast/cost.ts";
import { dryListedSweep } from "../drain/lists/dry-passes.ts";
import { DrainError, errorsAmong, type Finding } from "../errors.ts";
import { skipFindings } from "../findings/skipped.ts";
import { type KeyQueries, keyQueries } from "../preflight/fast-cascade.ts";
import { Ledger } from "../preflight/ledger.ts";
import { preflightFindings } from "../preflight/preflight.ts";
import { canReadRows, tableFindings } from "../preflight/schema-findings.ts";
import { checkKey, keyValues, type ParentKey } from "../rows/parent.ts";
import { findRoot, parentRoot, type Root, requireRoot } from "../rows/root.ts";
import { stayingKeys, undecidedFindings } from "./undecided.ts";

/** One key of the graph. */
export interface PlanEdge {
  readonly key: string;
  readonly child: string;
  readonly parent: string;
  /** The foreign key's own action, or `follow`, `detach`, `protect` or `link` where the configuration decides. */
  readonly action: string;
  readonly deletesRows: boolean;
  /** With a `set`: all that `detach` sets, as SQL by column. */
  readonly set?: Record<string, string>;
  /** With a key: the rows that it reaches. A row that several keys delete counts under the first to reach it. */
  readonly rows?: number;
}

export interface Plan {
  readonly table: string;
  readonly status: "ready" | "refused";
  readonly edges: readonly PlanEdge[];
  /** The parent stays: what is set in it, and the keys whose rows stay with it. */
  readonly tombstone?: { readonly set: Record<string, string>; readonly staying: readonly string[] };
  /** With a key: the rows that would be deleted, the parent included. */
  readonly rowsByTable?: Record<string, number>;
  /** With a key: the rows that would be set to NULL, to a default or to a placeholder. */
  readonly updatedByTable?: Record<string, number>;
  /** For a bulk job: the chosen rows that would stay, by cause. */
  readonly skippedByKey?: Record<string, number>;
  /** With a key. */
  readonly foreignKeyQueries?: KeyQueries;
  /** With a key, unless the tables' sizes could not be read. */
  readonly cost?: Cost;
  readonly findings: readonly Finding[];
}

/** What a drain of one row, or a bulk job, would do. Changes nothing, and works on a read-only connection. */
export async function planDrain(db: Database, schema: Schema, key?: ParentKey, job?: BulkJob): Promise<Plan> {
  const { graph } = schema;
  const { table } = graph.root;
  const root = key === undefined || job ? undefined : parentRoot(schema, keyValues(table, key));
  if (root) await checkKey(db, table, root.values);
  const findings = await tableFindings(db, schema);
  const canRead = canReadRows(findings);
  findings.push(...(await db.readAtLength((tx) => undecidedFindings(tx, schema))));

  let counted: Ledger | undefined;
  let skippedByKey = job && {};
  if (canRead && job) {
    counted = new Ledger((physical) => graph.root.physicalTables.includes(physical));
    skippedByKey = await dryListedSweep(db, schema, counted, listedBy(schema, job));
    findings.unshift(...skipFindings(skippedByKey, "warning"));
  } else if (canRead && root) {
    findings.unshift(...(await rowFindings(db, schema, root)));
    counted = new Ledger();
    await counted.enterAll(db, graph, root);
  }
  const work = { graphs: [graph], isArchived: !!schema.parentSettings?.archive };
  const costing = counted && (await estimateCost(db, work, counted, counted.spread));
  findings.push(...(costing?.findings ?? []));

  const edges = graph.foreignKeys.map(
    (foreignKey): PlanEdge => ({
      key: foreignKey.label,
      child: foreignKey.child.table.label,
      parent: foreignKey.parent.table.label,
      action: foreignKey.origin === "server" || foreignKey.action === "detach" ? foreignKey.action : foreignKey.origin,
      deletesRows: foreignKey.role === "cascade",
      set: foreignKey.set && asWritten(assignmentsBy(foreignKey)),
      rows: counted && (counted.byKey.get(foreignKey) ?? 0),
    }),
  );
  const staying = stayingKeys(schema).map(({ label }) => label);
  return {
    table: table.label,
    status: errorsAmong(findings).length > 0 ? "refused" : "ready",
    edges: edges.filter(({ action }) => action !== "hold"),
    tombstone: table.tombstone && { set: asWritten(table.tombstone), staying },
    rowsByTable: counted?.deletedByTable,
    updatedByTable: counted?.updatedByTable,
    skippedByKey,
    foreignKeyQueries: root && counted && keyQueries(graph, counted.deletedByTable),
    cost: costing?.cost,
    findings,
  };
}

const asWritten = (set: readonly Assignment[]): Record<string, string> =>
  Object.fromEntries(set.map(({ column, value }) => [column.name, value]));

async function rowFindings(db: Database, schema: Schema, root: Root): Promise<Finding[]> {
  const findings: Finding[] = [];
  try {
    requireRoot(root, await db.readAtLength((tx) => findRoot(tx, root)));
  } catch (error) {
    if (!(error instanceof DrainError) || error.code === "not_found") throw error;
    findings.push(...error.findings);
  }
  return [...findings, ...(await preflightFindings(db, schema, root))];
}
