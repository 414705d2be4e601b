import { Option } from "@commander-js/extra-typings";
import { total } from "../drain/counts.ts";
import { describeStatements } from "../drain/statements.ts";
import { describeFindings, errorsAmong } from "../errors.ts";
import { type Plan, type PlanEdge, planDrain } from "../preflight/plan.ts";
import { EXIT_CODES } from "./exit.ts";
import { findingsText, number, printable, sections } from "./format.ts";
import { parseKey } from "./keys.ts";
import { type Cli, example } from "./session.ts";

export function planCommand(cli: Cli): void {
  cli.program
    .command("plan")
    .description("Show what a drain would do, and what stands in its way; changes nothing")
    .argument("<table>", "the parent's table, named as in SQL")
    .argument("[key...]", "with a key, count the rows and check them too")
    .addOption(
      new Option("--format <format>", "how to draw the tables")
        .choices(["tree", "mermaid"] as const)
        .default("tree" as const),
    )
    .addOption(new Option("--sql", "print the statements that lock and change rows").conflicts("format"))
    .addHelpText("after", example("plan projects 42", "plan projects --sql", "plan projects --format mermaid"))
    .action(async (table, words, options) => {
      const session = cli.session();
      const engine = await session.engine();
      const schema = await engine.schema({ table: [table] });
      const plan = await planDrain(
        engine.db,
        schema,
        words.length > 0 ? parseKey(schema.graph.root.table, words) : undefined,
      );

      const sql = options.sql && describeStatements(schema);
      const diagram = options.format === "mermaid" ? mermaid(plan) : undefined;
      const errors = errorsAmong(plan.findings);
      const error = errors[0] && { code: errors[0].code, message: describeFindings(errors) };
      const sum =
        plan.rowsByTable &&
        `${number(total(plan.rowsByTable))} rows ${error ? "would be deleted, but the drain would be refused" : "would be deleted"}.`;
      session.print(
        { ...plan, sql, mermaid: diagram, error },
        sql ?? diagram ?? sections(tree(plan), sum, findingsText(plan.findings)),
      );
      if ((sql || diagram) && !session.wantsJson && plan.findings.length > 0)
        console.error(findingsText(plan.findings, process.stderr));
      if (error) process.exitCode = EXIT_CODES.refused;
    });
}

function edgeText({ key, child, action, rows }: PlanEdge): string {
  return `${key.slice(child.length + 1)}, ${action}${rows === undefined ? "" : `, ${number(rows)} ${rows === 1 ? "row" : "rows"}`}`;
}

/** A table that several keys lead to is unfolded once, at the place nearest to the root. */
function tree({ table, edges }: Plan): string {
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
  return [table, ...branches(table, "")].map(printable).join("\n");
}

function mermaid({ table, edges }: Plan): string {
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
