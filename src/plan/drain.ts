import { assignmentsBy } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import type { Assignment } from "../catalog/types.ts";
import type { Database } from "../db/database.ts";
import { outwaitLocks } from "../db/locks.ts";
import { type Cost, type Costing, estimateCost } from "../drain/forecast/cost.ts";
import { DrainError, errorsAmong, type Finding } from "../errors.ts";
import { Ledger } from "../preflight/ledger.ts";
import { preflightFindings } from "../preflight/preflight.ts";
import { canReadRows, schemaFindings } from "../preflight/schema-findings.ts";
import { unarchivedFindings } from "../preflight/unarchived.ts";
import { checkKey, keyValues, type ParentKey } from "../rows/parent.ts";
import { findRoot, parentRoot, type Root, requireRoot } from "../rows/root.ts";
import { heldBackFindings, type KeyQueries, keyQueries } from "./fast-cascade.ts";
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
  /** With a key. */
  readonly foreignKeyQueries?: KeyQueries;
  /** With a key, unless the tables' sizes could not be read. */
  readonly cost?: Cost;
  readonly findings: readonly Finding[];
}

/** What the catalog alone says against draining from a table. */
export async function tableFindings(db: Database, schema: Schema): Promise<Finding[]> {
  return [
    ...(await outwaitLocks(() => schemaFindings(db, schema))),
    ...(schema.parentSettings?.archive ? await unarchivedFindings(db, schema.graph) : []),
    ...(schema.isFast ? heldBackFindings(schema.graph) : []),
  ];
}

/** What a drain would do. Changes nothing, and works on a read-only connection. */
export async function planDrain(db: Database, schema: Schema, parentKey?: ParentKey): Promise<Plan> {
  const { graph } = schema;
  const { table } = graph.root;
  const root = parentKey === undefined ? undefined : parentRoot(schema, keyValues(table, parentKey));
  if (root) await checkKey(db, table, root.values);
  const fromCatalog = await tableFindings(db, schema);
  const readable = canReadRows(fromCatalog) ? root : undefined;
  const undecided = await db.readAtLength((tx) => undecidedFindings(tx, schema));
  const findings = [...(readable ? await rowFindings(db, schema, readable) : []), ...fromCatalog, ...undecided];
  const counted = readable && new Ledger();
  if (readable) await counted?.enterAll(db, graph, readable);
  const costing = counted && (await drainCost(db, schema, counted));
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
  const status = errorsAmong(findings).length > 0 ? "refused" : "ready";
  const rowsByTable = counted?.deletedByTable;
  const foreignKeyQueries = rowsByTable && keyQueries(graph, rowsByTable);
  const updatedByTable = counted?.updatedByTable;
  const staying = stayingKeys(schema).map(({ label }) => label);
  const tombstone = table.tombstone && { set: asWritten(table.tombstone), staying };
  return {
    table: table.label,
    status,
    edges,
    tombstone,
    rowsByTable,
    updatedByTable,
    foreignKeyQueries,
    cost: costing?.cost,
    findings,
  };
}

export function drainCost(db: Database, { graph, parentSettings }: Schema, ledger: Ledger): Promise<Costing> {
  const { deletedByTable, updatedByTable, spread } = ledger;
  const work = { graphs: [graph], isArchived: !!parentSettings?.archive };
  return estimateCost(db, work, { deletedByTable, updatedByTable }, spread);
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
