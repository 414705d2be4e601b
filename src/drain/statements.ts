import type { Schema } from "../catalog/load.ts";
import type { Sql } from "../db/sql.ts";
import { beginStatements, DEFAULT_LIMITS } from "../db/transaction.ts";
import { Transcript } from "../db/transcript.ts";
import { childRows } from "../rows/children.ts";
import { requireKeys } from "../rows/parent.ts";
import { findRootQuery, parentRoot } from "../rows/root.ts";
import { atCtids, identityOf } from "../rows/row.ts";
import { narrowed } from "../rows/select.ts";
import { Capture } from "./batch/capture.ts";
import type { Anchor, Change } from "./batch/types.ts";
import { execute } from "./execute/choose.ts";

type Section = [comment: string, statements: Sql[]];

/** The statements with which a drain locks and changes rows. The executors run as if each foreign key had a row. */
export async function describeStatements(schema: Schema): Promise<string> {
  const { graph, batchSize, isFast, parentSettings } = schema;
  const examples = graph.foreignKeys.map(
    ({ parent, child }) => parent.physicalTables.length * child.physicalTables.length,
  );
  const room = examples.reduce((sum, rows) => sum + rows, batchSize + graph.doomed.size);
  const limits = { rows: room, committedRows: room, hookBytes: 0, milliseconds: 0 };
  const placeholders = (columns: readonly { name: string }[]): Record<string, string> =>
    Object.fromEntries(columns.map(({ name }) => [name, ""]));
  const root = parentRoot(schema, placeholders(requireKeys(graph.root.table)[0]));
  const sections: Section[] = [
    [
      "Each batch opens so, and locks the parent. Heavy rows on the way down are locked FOR SHARE too.",
      [...beginStatements("READ COMMITTED", DEFAULT_LIMITS), findRootQuery(root, "FOR SHARE")],
    ],
  ];
  const transcribe = async (comment: string, change: Change, path: Anchor["path"]): Promise<void> => {
    const tx = new Transcript();
    const anchor = { root, path, released: new Set<string>() };
    const capture = parentSettings?.archive ? new Capture("0", graph) : undefined;
    await execute(tx, graph, { changes: [change], anchor, limits, isFast, capture, isTrial: true });
    sections.push([comment, tx.statements]);
  };

  for (const parent of graph.doomed) {
    const name = { tableOid: parent.oid, values: placeholders(identityOf(parent)) };
    for (const edge of graph.edgesTo(parent)) {
      const rows = narrowed(childRows(graph, edge, name), atCtids([]));
      const action = edge.foreignKey.role === "cascade" ? "delete" : edge.foreignKey;
      const { label, origin, unblankable } = edge.foreignKey;
      const comment =
        origin === "hold" || unblankable
          ? `${label}: a held row stops the drain.`
          : `${label}: a chunk of the rows that point at one row of ${parent.label}.`;
      await transcribe(comment, { rows, action }, [{ name }]);
    }
  }
  await transcribe("The parent goes last, or at once if it fits in a batch.", { rows: root, action: "delete" }, []);
  const opening = "-- A statement that several kinds of batch send is shown for the first of them only.";
  const closing =
    "-- Each batch closes so, and rolls back instead if it changed too many rows.\nSET CONSTRAINTS ALL IMMEDIATE;\nCOMMIT;";
  return [opening, ...render(sections), closing].join("\n\n");
}

/** Each statement once, on one line unless a comment in it needs the break. */
function render(sections: readonly Section[]): string[] {
  const shown = new Set<string>();
  return sections.map(([comment, statements]) => {
    const texts = statements
      .map((statement) => statement.toQuery().text.trim())
      .map((text) => `${text.includes("--") ? text : text.replace(/\n\s+/g, " ")};`);
    const fresh = texts.filter((text) => text.startsWith("SET ") || shown.size < shown.add(text).size);
    const lines = fresh.filter((text, i) => !(text.startsWith("SET ") && fresh[i + 1]?.startsWith("SET ")));
    return [`-- ${comment.replace(/\s+/g, " ")}`, ...lines].join("\n");
  });
}
