import type { Schema } from "../catalog/load.ts";
import type { Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import { condition, raw, type Sql, sql } from "../db/sql.ts";
import { DrainError, type Finding, refusal } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { byTable, describeRow, hasValues, type Row, type RowKey } from "./row.ts";
import { fromSelection, type LockMode, rowReader, type Selection } from "./select.ts";

/** The row that a drain starts from. With table inheritance its key can match several, and all go, as in a DELETE. */
export interface Root extends Selection {
  /** What must hold for the row in every batch. */
  readonly guard?: { readonly condition: Sql; readonly text: string };
  readonly values: Record<string, string>;
  readonly description: string;
}

export function parentRoot(
  { graph, parentSettings }: Schema,
  values: Record<string, string>,
  otherGuard?: string,
): Root {
  const { table } = graph.root;
  const text = parentSettings?.where ?? otherGuard;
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
export function rowRoot(source: Source, physical: Table, values: Record<string, string>, guard: Root["guard"]): Root {
  return {
    source,
    physical,
    where: hasValues(physical, values),
    values,
    guard,
    description: describeRow(physical, values),
  };
}

export function rootKeys(root: Root, rows: readonly Row[]): RowKey[] {
  return [...byTable(rows).keys()].map((physical) => ({ tableOid: physical.oid, values: root.values }));
}

export function findRootQuery(root: Root, lock?: LockMode): Sql {
  return sql`
    SELECT tableoid, ctid, xmin, (${root.guard?.condition ?? raw("true")}) IS TRUE
    FROM ${fromSelection(root)} WHERE ${root.where} ${raw(lock ?? "")}`;
}

/** Takes the result of `findRootQuery`: the root's rows, and whether its guard holds for all of them. */
export function readRoot(root: Root, found: readonly string[][]): { rows: Row[]; isAllowed: boolean } {
  const read = rowReader(root.source);
  return { rows: found.map(read), isAllowed: found.every((row) => row[3] === "t") };
}

export async function findRoot(tx: Connection, root: Root, lock?: LockMode): Promise<ReturnType<typeof readRoot>> {
  return readRoot(
    root,
    await tx.rows(findRootQuery(root, lock)).catch((error) => Promise.reject(explainGuardError(root, error))),
  );
}

/** For an error of `findRootQuery`. */
export function explainGuardError(root: Root, error: unknown): unknown {
  if (!root.guard || !/^(2[12]|P0)/.test(sqlState(error) ?? "")) return error;
  const problem = `Cannot check ${root.guard.text} for ${root.description}: ${messageOf(error)}.`;
  return new DrainError("failed", "where_fails", `${problem} Make that condition safe for every row.`);
}

export function refusalOf(root: Root, findings: readonly Finding[]): DrainError {
  return refusal(`drain ${root.description}`, findings);
}

export function notFound(root: Root): DrainError {
  return refusalOf(root, [finding("not_found", { when: "now" })]);
}

/** The root's rows. Refuses a root that is missing or that its guard does not allow. */
export function requireRoot(root: Root, { rows, isAllowed }: ReturnType<typeof readRoot>): Row[] {
  if (rows.length === 0) throw notFound(root);
  if (!isAllowed) throw refusalOf(root, [finding("guard_fails", { guard: root.guard?.text })]);
  return rows;
}
