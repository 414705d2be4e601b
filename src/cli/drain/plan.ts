import { total } from "../../drain/counts.ts";
import { describeStatements } from "../../drain/statements.ts";
import { makePlan } from "../../plan/plan.ts";
import { parentRoot } from "../../rows/root.ts";
import { EXIT_CODES } from "../exit.ts";
import { findingsText } from "../output/findings-text.ts";
import { mermaid, tree } from "../output/graph-text.ts";
import { planText, wholePlanText } from "../output/plan-text.ts";
import type { EngineFlags, Session } from "../session.ts";
import { type ChoiceOptions, choosesMany, listChoice, readChoice } from "./choice.ts";
import { parseKey } from "./keys.ts";

interface PlanOptions extends ChoiceOptions, EngineFlags {
  readonly format?: "tree" | "mermaid";
  readonly sql?: true;
  readonly all?: true;
}

export async function plan(session: Session, table: string, words: string[], options: PlanOptions): Promise<void> {
  const isBulk = choosesMany(words, options, false);
  const engine = await session.engine(options);
  const schema = await engine.schema({ table: [table] });
  const key = words.length > 0 ? parseKey(schema.graph.root.table, words) : undefined;
  const choice = isBulk ? await readChoice(engine.db, schema.graph.root.table, options) : undefined;
  const bulk = choice && (await listChoice(engine.db, schema, table, choice));
  const found = {
    ...(await makePlan(engine, schema, { key, job: bulk?.job }, await session.writtenConfig())),
    ...(bulk && { matchedRows: bulk.matchedRows, missingKeys: bulk.missingKeys }),
  };

  const subject = key ? parentRoot(schema, key).description : `${bulk ? "the chosen rows of " : ""}${found.table}`;
  const view = { ...found, subject, isFast: schema.isFast, file: session.configFile || undefined };
  const sql = options.sql && (await describeStatements(schema));
  const diagram = options.format === "mermaid" ? mermaid(found) : undefined;
  const drawing = sql ?? diagram ?? (options.format && tree(found));
  session.print({ ...found, sql, mermaid: diagram }, drawing ?? (options.all ? wholePlanText : planText)(view));
  if (drawing && !session.wantsJson && found.findings.length > 0)
    console.error(findingsText(found.findings, { stream: process.stderr, hint: "plan --all prints them all" }));
  if (found.error) process.exitCode = EXIT_CODES.refused;
  else if (total(found.skippedByKey ?? {}) > 0) process.exitCode = EXIT_CODES.failed;
}
