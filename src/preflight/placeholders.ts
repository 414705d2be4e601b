import { describePlaceholder, placeholderRow } from "../catalog/detach.ts";
import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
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
    const facts = { placeholder: describePlaceholder(foreignKey) };
    const [row] = await selectRows(tx, placeholderRow(foreignKey));
    if (!row) findings.push(finding("no_placeholder", facts));
    else if (roots.length > 0 && (await traceAncestry(tx, graph, roots, [row])).isDoomed(row))
      findings.push(finding("placeholder_goes", facts));
  }
  return findings;
}
