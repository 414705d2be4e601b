import { columnNames } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { HookRow } from "../../config/hooks.ts";
import type { Connection } from "../../db/connection.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { keptRow } from "../../preflight/probe.ts";
import { lockVersions } from "../../rows/lock.ts";
import { byTable, hasIdentity, identityOf, type Row } from "../../rows/row.ts";
import { fromSelection, inLeaf, type LeafSelection } from "../../rows/select.ts";
import { deleteStatement } from "../../rows/write.ts";
import { runBeforeDelete } from "./before-delete.ts";
import { Miss } from "./miss.ts";
import type { Survey } from "./survey.ts";
import type { BatchTransaction } from "./transaction.ts";

/** A hook is the application's own code, with fixed costs that a smaller page would not cure. */
const HOOK_TIME_SHARE = 0.1;

interface LockedRows {
  readonly rows: readonly Row[];
  readonly identities: readonly string[][];
  /** By key and not by address: a hook or an earlier statement may update them. */
  readonly selection: LeafSelection;
  readonly values: readonly HookRow[];
}

/**
 * Deletes surveyed rows without leaning on the server's cascade: locks them all, then goes leaves first.
 * The tables of a cycle share one statement, so that rows which protect each other go together.
 * Gives the ids of the rows that a trigger kept, and throws a miss if one of those has lost a row below it.
 */
export async function deleteLeavesFirst(
  batch: BatchTransaction,
  graph: Graph,
  { rows, cascades }: Survey,
): Promise<Set<string>> {
  const locked = new Map<Table, LockedRows>();
  for (const [leaf, group] of byTable(rows.values())) locked.set(leaf, await lock(batch, graph, leaf, group));

  for (const group of graph.groups) {
    const statements: Sql[] = [];
    for (const leaf of group) {
      const doomed = locked.get(leaf);
      if (!doomed) continue;
      await runHooks(batch, graph, leaf, doomed.values);
      statements.push(deleteStatement(doomed.selection));
    }
    const [last, ...others] = statements;
    const before = join(
      others.map((statement, i) => sql`${raw(`pgdrain_${i}`)} AS (${statement})`),
      ", ",
    );
    if (last) await batch.change(others.length > 0 ? sql`WITH ${before} ${last}` : last);
  }

  const kept = new Set<string>();
  for (const [leaf, group] of locked)
    if (canKeepRows(leaf)) for (const { id } of await stillThere(batch.tx, group)) kept.add(id);
  const bereft = cascades.find(({ parent }) => kept.has(parent.id));
  if (bereft) throw new Miss("rejected", { message: keptRow(bereft.parent.table) });
  return kept;
}

async function stillThere(tx: Connection, { rows, identities, selection }: LockedRows): Promise<Row[]> {
  const found = await tx.rows(sql`
    SELECT ${columnNames(identityOf(selection.leaf))} FROM ${fromSelection(selection)} WHERE ${selection.where}`);
  const left = new Set(found.map((identity) => JSON.stringify(identity)));
  return rows.filter((_, i) => left.has(JSON.stringify(identities[i])));
}

async function lock(batch: BatchTransaction, graph: Graph, leaf: Table, rows: readonly Row[]): Promise<LockedRows> {
  const identity = identityOf(leaf);
  const columns = [...identity, ...graph.hooksOn(leaf).flatMap((hook) => hook.columns)];
  const found = await lockVersions(batch.tx, leaf, rows, "FOR UPDATE", columnNames(columns));
  const identities = found.map((values) => values.slice(0, identity.length) as string[]);
  const named = (values: (string | null)[]): HookRow =>
    Object.fromEntries(columns.map(({ name }, i) => [name, values[i] ?? null]));
  return {
    rows,
    identities,
    selection: inLeaf(leaf, hasIdentity(leaf, identities)),
    values: columns.length > identity.length ? found.map(named) : [],
  };
}

async function runHooks(batch: BatchTransaction, graph: Graph, leaf: Table, values: readonly HookRow[]): Promise<void> {
  batch.noteHooked(leaf, values.length);
  for (const hook of graph.hooksOn(leaf)) {
    const rows = (): HookRow[] =>
      values.map((row) => Object.fromEntries(hook.columns.map(({ name }) => [name, row[name] ?? null])));
    const startedAt = performance.now();
    if (hook.beforeDelete) await runBeforeDelete(batch.tx, hook, rows());
    batch.workMs += HOOK_TIME_SHARE * (performance.now() - startedAt);
    if (hook.afterDelete) batch.deliveries.push({ hook: hook.name, rows: rows() });
  }
}
