import type { Schema } from "../catalog/load.ts";
import type { Sql } from "../db/sql.ts";
import { beginStatements, DEFAULT_LIMITS } from "../db/transaction.ts";
import { childRows } from "../rows/children.ts";
import { requireKeys } from "../rows/parent.ts";
import { findRootQuery, parentRoot } from "../rows/root.ts";
import { atCtids, identityOf } from "../rows/row.ts";
import { narrowed } from "../rows/select.ts";
import type { Batch, Change } from "./batch/types.ts";
import { chooseExecutor } from "./execute/choose.ts";

/** The statements with which a drain locks and changes rows, each once, from the executors that run them. */
export function describeStatements(schema: Schema): string {
  const { graph, batchSize, isFast } = schema;
  const placeholders = (columns: readonly { name: string }[]): Record<string, string> =>
    Object.fromEntries(columns.map(({ name }) => [name, ""]));
  const root = parentRoot(schema, placeholders(requireKeys(graph.root.table)[0]));
  const limits = { rows: batchSize, committedRows: batchSize, hookBytes: 0, milliseconds: 0 };
  const explain = (change: Change, path: NonNullable<Batch["anchor"]>["path"]): Sql[] => {
    const batch = { changes: [change], anchor: { root, path, released: new Set<string>() }, limits, isFast };
    return chooseExecutor(schema, batch).explain(schema, batch);
  };
  const chunks = [...graph.doomed].flatMap((parent) =>
    graph.edgesTo(parent).map((edge): [string, Sql[]] => {
      const name = { tableOid: parent.oid, values: placeholders(identityOf(parent)) };
      const rows = narrowed(childRows(graph, edge, name), atCtids([]));
      const action = edge.foreignKey.role === "cascade" ? "delete" : edge.foreignKey;
      return [
        `${edge.foreignKey.label}: a chunk of the rows that point at one row of ${parent.label}.`,
        explain({ rows, action }, [{ name }]),
      ];
    }),
  );
  const opening = [...beginStatements("READ COMMITTED", DEFAULT_LIMITS), findRootQuery(root, "FOR SHARE")];
  const sections: [string, Sql[]][] = [
    ["Each batch opens so, and locks the parent. Heavy rows on the way down are locked FOR SHARE too.", opening],
    ...chunks,
    ["The parent goes last, or at once if it fits in a batch.", explain({ rows: root, action: "delete" }, [])],
  ];

  const shown = new Set<string>();
  const render = ([comment, statements]: [string, Sql[]]): string => {
    const texts = statements.map((statement) => `${statement.toQuery().text.replace(/\n\s+/g, " ").trim()};`);
    const fresh = texts.filter((text) => text.startsWith("SET ") || shown.size < shown.add(text).size);
    const lines = fresh.filter((text, i) => !(text.startsWith("SET ") && fresh[i + 1]?.startsWith("SET ")));
    return [`-- ${comment.replace(/\s+/g, " ")}`, ...lines].join("\n");
  };
  const closing =
    "-- Each batch closes so, and rolls back instead if it changed too many rows.\nSET CONSTRAINTS ALL IMMEDIATE;\nCOMMIT;";
  return [...sections.map(render), closing].join("\n\n");
}
