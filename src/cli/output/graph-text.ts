import type { Plan, PlanEdge } from "../../plan/drain.ts";
import { counted, printable } from "./text.ts";

export function setText(set: Record<string, string>): string {
  return Object.entries(set)
    .map(([column, value]) => `${column} = ${value}`)
    .join(", ");
}

function edgeText({ key, child, action, rows, set }: PlanEdge): string {
  return `${key.slice(child.length + 1)}, ${action}${set ? ` and set ${setText(set)}` : ""}${rows === undefined ? "" : `, ${counted(rows, "row")}`}`;
}

/** A table that several keys lead to is unfolded once, at the place nearest to the root. */
export function tree({ table, edges, tombstone }: Plan): string {
  const below = Map.groupBy(edges, ({ parent }) => parent);
  const unfoldedAt = new Map<string, PlanEdge | undefined>([[table, undefined]]);
  for (const name of unfoldedAt.keys()) {
    for (const edge of below.get(name) ?? [])
      if (edge.deletesRows && !unfoldedAt.has(edge.child)) unfoldedAt.set(edge.child, edge);
  }
  const branches = (name: string, indent: string): string[] =>
    (below.get(name) ?? []).flatMap((edge, i, siblings) => {
      const isLast = i === siblings.length - 1;
      const line = `${indent}${isLast ? "└─" : "├─"} ${edge.child} (${edgeText(edge)})`;
      return [
        line,
        ...(unfoldedAt.get(edge.child) === edge ? branches(edge.child, indent + (isLast ? "   " : "│  ")) : []),
      ];
    });
  const top = tombstone ? `${table} (stays, and gets ${setText(tombstone.set)})` : table;
  return [top, ...branches(table, "")].map(printable).join("\n");
}

export function mermaid({ table, edges }: Plan): string {
  const names = [...new Set([table, ...edges.flatMap(({ parent, child }) => [parent, child])])];
  const quoted = (text: string): string =>
    `"${text.replace(/[^\p{L}\p{N}_ .,]/gu, (character) => `#${character.codePointAt(0)};`)}"`;
  const node = (name: string): string => `t${names.indexOf(name)}`;
  return [
    "flowchart LR",
    ...names.map((name) => `  ${node(name)}[${quoted(name)}]`),
    ...edges.map(
      (edge) =>
        `  ${node(edge.parent)} ${edge.deletesRows ? "-->" : "-.->"}|${quoted(edgeText(edge))}| ${node(edge.child)}`,
    ),
  ].join("\n");
}
