import { describePlaceholder, placeholderRow } from "../catalog/detach.ts";
import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Finding } from "../errors.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import type { Row } from "../rows/row.ts";
import { selectRows } from "../rows/select.ts";

export function keysWithPlaceholder({ foreignKeys }: Graph): ForeignKey[] {
  return foreignKeys.filter(({ placeholder }) => placeholder);
}

/** The placeholders that do not exist, or that would go with `roots`. Other rows may need one even if none does today. */
export async function placeholderFindings(tx: Connection, graph: Graph, roots: readonly Row[]): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const foreignKey of keysWithPlaceholder(graph)) {
    const note = (code: string, problem: string, remedy: string): unknown =>
      findings.push({
        code,
        severity: "error",
        problem: `${describePlaceholder(foreignKey)} ${problem}.`,
        remedy: `${remedy}, or give that key another value in detach.`,
      });
    const [row] = await selectRows(tx, placeholderRow(foreignKey));
    if (!row) note("no_placeholder", "does not exist", "Insert that row");
    else if (roots.length > 0 && (await traceAncestry(tx, graph, roots, [row])).isDoomed(row))
      note("placeholder_goes", "would itself be deleted", "Leave that row out");
  }
  return findings;
}
