import type { Schema } from "../catalog/load.ts";
import type { Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import { condition, raw, type Sql, sql } from "../db/sql.ts";
import { DrainError, type Finding, refusal } from "../errors.ts";
import { byTable, describeRow, hasValues, type Row, type RowName } from "./row.ts";
import { fromSelection, type LockMode, rowReader, type Selection } from "./select.ts";

/** The row that a drain starts from. With table inheritance its key can match several, and all go, as in a DELETE. */
export interface Root extends Selection {
  /** What must hold for the row in every batch. */
  readonly guard?: { readonly condition: Sql; readonly text: string };
  readonly values: Record<string, string>;
  readonly description: string;
}

export function parentRoot({ graph, parentSettings }: Schema, values: Record<string, string>): Root {
  const { table } = graph.root;
  const text = parentSettings?.where;
  const guard = text === undefined ? undefined : { condition: condition(text), text };
  return {
    source: graph.root,
    where: hasValues(table, values),
    values,
    guard,
    description: describeRow(table, values),
  };
}

/** One row of a sweep, drained while the sweep's condition holds for it. */
export function rowRoot(source: Source, leaf: Table, values: Record<string, string>, guard: Root["guard"]): Root {
  return { source, leaf, where: hasValues(leaf, values), values, guard, description: describeRow(leaf, values) };
}

export function rootNames(root: Root, rows: readonly Row[]): RowName[] {
  return [...byTable(rows).keys()].map((leaf) => ({ tableOid: leaf.oid, values: root.values }));
}

export function findRootQuery(root: Root, lock?: LockMode): Sql {
  return sql`
    SELECT tableoid, ctid, xmin, (${root.guard?.condition ?? raw("true")}) IS TRUE
    FROM ${fromSelection(root)} WHERE ${root.where} ${raw(lock ?? "")}`;
}

/** The root's rows, and whether its guard holds for all of them. */
export async function findRoot(
  tx: Connection,
  root: Root,
  lock?: LockMode,
): Promise<{ rows: Row[]; isAllowed: boolean }> {
  const found = await tx.rows<[string, string, string, string]>(findRootQuery(root, lock)).catch((error) => {
    if (!root.guard || !/^(2[12]|P0)/.test(sqlState(error) ?? "")) throw error;
    const problem = `Cannot check ${root.guard.text} for ${root.description}: ${messageOf(error)}.`;
    throw new DrainError("failed", "where_fails", `${problem} Make that condition safe for every row.`);
  });
  const read = rowReader(root.source);
  return {
    rows: found.map(([oid, ctid, xmin]) => read(oid, ctid, xmin)),
    isAllowed: found.every((row) => row[3] === "t"),
  };
}

export function refusalOf(root: Root, findings: readonly Finding[]): DrainError {
  return refusal(`drain ${root.description}`, findings);
}

export function notFound(root: Root): DrainError {
  const remedy = "Check the key. With --if-exists (ifExists), a drain accepts a row that is already gone.";
  return refusalOf(root, [{ code: "not_found", severity: "error", problem: "There is no such row.", remedy }]);
}

function guardFails(root: Root): DrainError {
  const problem = `Its guard (${root.guard?.text}) does not hold.`;
  const remedy = "Make it true for this row, or change the guard.";
  return refusalOf(root, [{ code: "guard_fails", severity: "error", problem, remedy }]);
}

/** The root's rows. Refuses a root that is missing or that its guard does not allow. */
export async function requireRoot(tx: Connection, root: Root, lock?: LockMode): Promise<Row[]> {
  const { rows, isAllowed } = await findRoot(tx, root, lock);
  if (rows.length === 0) throw notFound(root);
  if (!isAllowed) throw guardFails(root);
  return rows;
}
