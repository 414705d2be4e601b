import { total } from "../../drain/counts.ts";
import { describeStatements } from "../../drain/statements.ts";
import { errorsAmong, type Finding } from "../../errors.ts";
import { makePlan } from "../../library/planner.ts";
import type { Plan, PlanEdge } from "../../preflight/plan.ts";
import { EXIT_CODES } from "../exit.ts";
import { bulkText, counted, findingsText, printable, sections } from "../output/format.ts";
import type { EngineFlags, Session } from "../session.ts";
import { bulkJob, type ChoiceOptions, choosesMany } from "./choice.ts";
import { parseKey } from "./keys.ts";

interface PlanOptions extends ChoiceOptions, EngineFlags {
  readonly format?: "tree" | "mermaid";
  readonly sql?: true;
}

export async function plan(session: Session, table: string, words: string[], options: PlanOptions): Promise<void> {
  const isBulk = choosesMany(words, options, false);
  const engine = await session.engine(options);
  const schema = await engine.schema({ table: [table] });
  const key = words.length > 0 ? parseKey(schema.graph.root.table, words) : undefined;
  const bulk = isBulk ? await bulkJob(engine, schema, options) : undefined;
  const found = { ...(await makePlan(engine, schema, { key, job: bulk?.job })), ...bulk?.counts };

  const sql = options.sql && describeStatements(schema);
  const diagram = options.format === "mermaid" ? mermaid(found) : undefined;
  const errors = errorsAmong(found.findings);
  const sum = found.rowsByTable && `${counted(total(found.rowsByTable), "row")} would be deleted${outlook(errors)}.`;
  session.print(
    { ...found, sql, mermaid: diagram },
    sql ??
      diagram ??
      sections(tree(found), bulkText(found), sum, gainText(found, schema.isFast), findingsText(found.findings)),
  );
  if ((sql || diagram) && !session.wantsJson && found.findings.length > 0)
    console.error(findingsText(found.findings, process.stderr));
  if (found.error) process.exitCode = EXIT_CODES.refused;
  else if (total(found.skippedByKey ?? {}) > 0) process.exitCode = EXIT_CODES.failed;
}

/** Fewer take the server under a second. */
const QUERIES_WORTH_SAVING = 100_000;

function gainText({ foreignKeyQueries }: Plan, isFast: boolean): string | undefined {
  if (!foreignKeyQueries) return undefined;
  const { total: all, savedByFastCascade: saved } = foreignKeyQueries;
  if (!isFast && saved < QUERIES_WORTH_SAVING) return undefined;
  return `fastCascade ${isFast ? "saves" : "would save"} ${saved.toLocaleString("en-US")} of the server's ${counted(all, "foreign key lookup")}.`;
}

/** A native DELETE does not meet these. */
const ONLY_IN_BATCHES = ["trigger_not_accepted", "rule", "order_dependent"];

function outlook(errors: readonly Finding[]): string {
  if (errors.length === 0) return "";
  const mayGoWhole = errors.every(({ code }) => ONLY_IN_BATCHES.includes(code));
  return `, but the drain would be refused${mayGoWhole ? " unless it fits in one native DELETE" : ""}`;
}

function edgeText({ key, child, action, rows }: PlanEdge): string {
  return `${key.slice(child.length + 1)}, ${action}${rows === undefined ? "" : `, ${counted(rows, "row")}`}`;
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
