import { columnNames, fromLeaf } from "../../catalog/expressions.ts";
import type { Graph, Lane } from "../../catalog/graph.ts";
import type { Schema } from "../../catalog/load.ts";
import type { Table } from "../../catalog/types.ts";
import { type Sql, sql } from "../../db/sql.ts";
import { beginScript, DEFAULT_LIMITS } from "../../db/transaction.ts";
import { withAddresses } from "../../rows/finder.ts";
import { laneRows } from "../../rows/lane.ts";
import { requireKeys } from "../../rows/parent.ts";
import { findRootQuery, parentRoot } from "../../rows/root.ts";
import { atAddresses, hasIdentity, identityOf } from "../../rows/row.ts";
import { inLeaf } from "../../rows/select.ts";
import { deleteStatement, updateStatement } from "../../rows/write.ts";
import { PATIENCE } from "../batch/transaction.ts";
import { isPlain } from "./plain.ts";

/** Every kind of statement with which a drain locks or changes rows, built by the code that runs them. */
export function describeStatements(schema: Schema): string {
  const { graph } = schema;
  const root = parentRoot(schema, placeholders(requireKeys(graph.root.table)[0]));
  const begin = beginScript("READ COMMITTED", { ...DEFAULT_LIMITS, statementMs: PATIENCE.counted });
  const lanes = [...graph.doomed].flatMap((leaf) => graph.lanesTo(leaf).map((lane) => ({ leaf, lane })));
  const canSurvey =
    lanes.some(({ lane }) => !isPlain(graph, lane)) || !graph.root.leaves.every((leaf) => graph.serverCascades(leaf));

  const sections: [comment: string, ...statements: (Sql | string)[]][] = [
    [
      "Each batch opens so, and locks the parent. Heavy rows on the way down are locked FOR SHARE too.",
      ...begin.split("; "),
      findRootQuery(root, "FOR SHARE"),
    ],
    ...lanes.flatMap(({ leaf, lane }) => laneSection(graph, leaf, lane)),
    ...(canSurvey ? graph.groups.flat().map(surveySection) : []),
    ["The parent goes last.", deleteStatement(root)],
    [
      "Each batch closes so, and rolls back instead if it changed too many rows.",
      "SET CONSTRAINTS ALL IMMEDIATE",
      "COMMIT",
    ],
  ];
  const render = (statement: Sql | string): string =>
    `${(typeof statement === "string" ? statement : statement.toQuery().text).replace(/\n\s+/g, " ").trim()};`;
  return sections
    .map(([comment, ...statements]) => [`-- ${comment.replace(/\s+/g, " ")}`, ...statements.map(render)].join("\n"))
    .join("\n\n");
}

function placeholders(columns: readonly { name: string }[]): Record<string, string> {
  return Object.fromEntries(columns.map(({ name }) => [name, ""]));
}

function laneSection(graph: Graph, parent: Table, lane: Lane): [string, Sql][] {
  const { key } = lane;
  const page = withAddresses(
    laneRows(graph, lane, { tableOid: parent.oid, values: placeholders(identityOf(parent)) }),
    atAddresses([]),
  );
  const comment = `${key.label}: a page of the rows that point at one row of ${parent.label}.`;
  if (key.setColumns.length > 0) return [[comment, updateStatement(page, [key])]];
  return isPlain(graph, lane) ? [[comment, deleteStatement(page)]] : [];
}

function surveySection(leaf: Table): [string, Sql, Sql] {
  return [
    `${leaf.label}: where the server's cascade will not do, rows are locked and then deleted leaves first.`,
    sql`SELECT ${columnNames(identityOf(leaf))} FROM ${fromLeaf(leaf)} WHERE ${atAddresses([])} FOR UPDATE`,
    deleteStatement(inLeaf(leaf, hasIdentity(leaf, []))),
  ];
}
