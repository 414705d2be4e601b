import { summarizeTrigger } from "../../catalog/read-triggers.ts";
import { total } from "../../drain/counts.ts";
import { errorsAmong, type Finding } from "../../errors.ts";
import { clip, groupFindings } from "../../findings/summary.ts";
import type { Suggestion } from "../../plan/entries.ts";
import type { PlanResult } from "../../plan/plan.ts";
import { configLines } from "./config-text.ts";
import { costText, isNotable } from "./cost-text.ts";
import { DETAILS, type Detail, groupLines, IN_FULL, wrap } from "./findings-text.ts";
import { type BulkCounts, bulkText, largestFirst } from "./format.ts";
import { setText, tree } from "./graph-text.ts";
import { counted, number, printable, sections } from "./text.ts";

export interface PlanView extends PlanResult, Partial<Omit<BulkCounts, "skippedByKey">> {
  /** The row, the rows or the table. */
  readonly subject: string;
  readonly isFast: boolean;
  /** The configuration in use. */
  readonly file: string | undefined;
}

/** With the prompt that follows, that makes 50. */
const MOST_LINES = 49;

interface Layout {
  readonly tables: number;
  readonly detail: Detail;
  /** A comment for each entry; for those with one reason; for those of one sort; or no configuration. */
  readonly config: "spacious" | "tight" | "dense" | "none";
  readonly hasChoices: boolean;
}

const FORMS = [true, false].flatMap((hasChoices) =>
  (["spacious", "tight", "dense"] as const).map((config) => ({ config, hasChoices })),
);

/** From the fullest to the shortest. The configuration is the last thing to give way. */
const LAYOUTS: readonly Layout[] = [...FORMS, { config: "none", hasChoices: false } as const].flatMap((form) => [
  ...DETAILS.slice(0, -1).map((detail) => ({ tables: 10, detail, ...form })),
  ...DETAILS.slice(-2).flatMap((detail) => [5, 3].map((tables) => ({ tables, detail, ...form }))),
]);

/** For --all. */
const WHOLE: Layout = { tables: Number.POSITIVE_INFINITY, detail: IN_FULL, config: "spacious", hasChoices: true };

/** One screen: the verdict, the largest tables, the findings by kind, and the configuration to paste. */
export function planText(plan: PlanView): string {
  let text = "";
  for (const layout of LAYOUTS) {
    text = sections(
      verdict(plan),
      tablesText(plan, layout),
      isNotable(plan.cost) && costText(plan.cost),
      findingsPart(plan, layout),
      configText(plan, layout),
    );
    if (text.split("\n").length <= MOST_LINES) break;
  }
  return text;
}

export function wholePlanText(plan: PlanView): string {
  const triggers = plan.triggers.map((each) =>
    [
      `Trigger ${each.name}: ${summarizeTrigger(each)}${each.isAccepted ? " (accepted)" : ""}`,
      ...each.source.split(/\r?\n/).map((line) => `  ${line.replaceAll("\t", "    ")}`.trimEnd()),
    ]
      .map(printable)
      .join("\n"),
  );
  const top = sections(verdict(plan), tablesText(plan, WHOLE), plan.cost && costText(plan.cost), tree(plan));
  return sections(top, findingsPart(plan, WHOLE), ...triggers, configText(plan, WHOLE));
}

/** A native DELETE does not meet these. */
const ONLY_IN_BATCHES = ["trigger_not_accepted", "rule", "order_dependent"];
/** Fewer take the server under a second. */
const QUERIES_WORTH_SAVING = 100_000;

function verdict(plan: PlanView): string {
  const { subject, rowsByTable, updatedByTable = {}, skippedByKey = {}, foreignKeyQueries, isFast, edges } = plan;
  const errors = errorsAmong(plan.findings);
  const mayGoWhole = errors.every(({ code }) => ONLY_IN_BATCHES.includes(code));
  const refused = `Refused: ${subject} cannot be drained yet${mayGoWhole ? ", unless in one native DELETE" : ""} (${counted(errors.length, "error")}).`;
  const ready = rowsByTable
    ? `Ready: ${subject} can be drained.`
    : `Ready: nothing in the schema stops a drain of ${subject}.`;
  const tables = new Set(edges.map(({ child }) => child).filter((child) => child !== plan.table)).size;
  const size = [
    bulkText(plan),
    rowsByTable
      ? `${counted(total(rowsByTable), "row")} would be deleted.`
      : `It reaches ${counted(tables, "other table")} by ${counted(edges.length, "foreign key or link", "foreign keys and links")}.`,
    total(updatedByTable) > 0 && `${number(total(updatedByTable))} would be updated.`,
    total(skippedByKey) > 0 && `${number(total(skippedByKey))} of the chosen rows would stay.`,
    plan.tableSizes && "Give a key to count its rows and check them.",
  ];
  const { total: lookups = 0, savedByFastCascade: saved = 0 } = foreignKeyQueries ?? {};
  const gain = `fastCascade ${isFast ? "saves" : "would save"} ${number(saved)} of the server's ${counted(lookups, "foreign key lookup")}.`;
  return [
    errors.length > 0 ? refused : ready,
    size.filter(Boolean).join(" "),
    ...blankingLines(plan),
    foreignKeyQueries && (isFast || saved >= QUERIES_WORTH_SAVING) && gain,
  ]
    .flatMap((line) => (line ? wrap(line) : []))
    .join("\n");
}

const MOST_SETS = 3;
const LONGEST_SET = 220;

/** Values that are overwritten are lost as surely as rows. The tree has them all, in full. */
function blankingLines({ table, tombstone, edges }: PlanView): string[] {
  const sets = edges.flatMap(({ key, set }) => (set ? `The rows of ${key} stay, and get ${setText(set)}.` : []));
  const lines = [
    ...(tombstone ? [`The row of ${table} stays as a tombstone, and gets ${setText(tombstone.set)}.`] : []),
    ...(tombstone?.staying.length ? [`Rows stay with it, unchanged, by ${tombstone.staying.join(", ")}.`] : []),
    ...sets.slice(0, MOST_SETS),
    ...(sets.length > MOST_SETS
      ? [`--all shows what ${counted(sets.length - MOST_SETS, "more key sets", "more keys set")}.`]
      : []),
  ];
  return lines.map((line) => clip(line, LONGEST_SET));
}

function tablesText({ rowsByTable, updatedByTable = {}, tableSizes = {} }: PlanView, layout: Layout): string {
  const counts = { Deleted: rowsByTable ?? {}, Updated: updatedByTable };
  return largestFirst(rowsByTable ? counts : { "Rows in all, about": tableSizes }, layout.tables);
}

/** The configuration's comments say the same of each, in less room. */
function isCovered({ code }: Pick<Finding, "code">, { withSuggestedConfig }: PlanView): boolean {
  const isListed = code === "trigger_not_accepted" || code === "unlinked_column";
  return isListed && !!withSuggestedConfig?.findings.every((other) => other.code !== code);
}

function findingsPart(plan: PlanView, layout: Layout): string {
  const isWhole = layout === WHOLE;
  const staying = new Set(plan.withSuggestedConfig?.findings.map(({ problem }) => problem));
  const stays = ({ problem }: Finding): boolean => staying.has(problem);
  const lines = (findings: readonly Finding[]): string[] =>
    groupFindings(findings.toSorted((one, other) => Number(stays(other)) - Number(stays(one)))).flatMap((group) => {
      const isBrief = !isWhole && layout.config !== "none" && isCovered(group, plan);
      // It is the first thing to do, and short.
      if (group.code === "orm_rules") return groupLines(group, IN_FULL, process.stdout);
      return groupLines(group, isBrief ? { examples: 0, length: 0 } : layout.detail, process.stdout);
    });
  const known = new Set(plan.findings.map(({ problem }) => problem));
  const later = (plan.withSuggestedConfig?.findings ?? []).filter(
    ({ problem, severity }) => !known.has(problem) && (isWhole || severity === "error"),
  );
  return [
    ...lines(plan.findings),
    ...(later.length > 0 ? ["With the configuration below, also:", ...lines(later)] : []),
  ].join("\n");
}

/** A reason that many entries share. */
function withGist(suggestion: Suggestion, { triggers }: PlanView): Suggestion {
  const trigger = triggers.find(({ name }) => suggestion.setting === "allowTriggers" && name === suggestion.entry);
  const gist = !trigger
    ? `each of these ${suggestion.setting === "detach" ? "sets its column to NULL" : "also deletes rows of the tables that it names"}`
    : trigger.isOnParent || trigger.opaque || trigger.mentions.length > 0
      ? "these are on the parent, or may read an ancestor"
      : "these mention no ancestor";
  return { ...suggestion, reason: gist };
}

function outcomeLine({ withSuggestedConfig: then, rowsByTable, error, tableSizes }: PlanView): string | false {
  if (!then) return false;
  const errors = errorsAmong(then.findings).length;
  const more = total(then.rowsByTable ?? {}) - total(rowsByTable ?? {});
  const outcome = [
    errors > 0
      ? `${counted(errors, "error stays", "errors stay")}`
      : error && `nothing ${tableSizes ? "in the schema " : ""}stops the drain`,
    rowsByTable && more > 0 && `${counted(more, "more row")} would go`,
  ].filter(Boolean);
  return outcome.length > 0 && `With the suggested configuration, ${outcome.join(" and ")}.`;
}

function configText(plan: PlanView, layout: Layout): string {
  const { suggestedConfig, suggestions, choices, file } = plan;
  const { config, detail, hasChoices } = layout;
  if (suggestions.length + choices.length === 0) return detail === IN_FULL ? "" : "--all prints everything.";
  const howToChoose = hasChoices ? "uncomment each that you want" : "--all prints them, commented out";
  const open = `${counted(choices.length, "entry is", "entries are")} for you to decide: ${howToChoose}.`;
  const notes = [outcomeLine(plan), choices.length > 0 && open].filter(Boolean);
  if (suggestions.length === 0 && !hasChoices) return notes.join("\n");
  const noRoom = `The ${number(suggestions.length)} suggested entries do not fit a screen: --all prints them.`;
  if (config === "none") return [...notes, noRoom].join("\n");
  const where = file
    ? `Check these settings, and put them in ${file} in place of any of the same name.`
    : "Check this configuration, and save it as pg-drain.config.json.";
  const hint = layout === WHOLE ? "" : " --all prints more detail.";
  const lines = configLines(
    suggestedConfig,
    config === "dense" ? suggestions.map((each) => withGist(each, plan)) : suggestions,
    hasChoices ? choices : [],
    { isWholeFile: !file, isTight: config !== "spacious" },
  );
  return [...notes, ...wrap(where + hint), ...lines].join("\n");
}
