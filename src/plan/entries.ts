import { isIndexed } from "../catalog/indexes.ts";
import { summarizeTrigger, type TriggerFacts } from "../catalog/read-triggers.ts";
import type { ConfigInput } from "../config/schema.ts";
import type { Widened } from "./widening.ts";

/** The lists that a plan adds to, in the order in which it prints them. */
export const SUGGESTED_SETTINGS = ["follow", "detach", "links", "allowTriggers"] as const;
export type SuggestedSetting = (typeof SUGGESTED_SETTINGS)[number];

interface Addition {
  readonly setting: SuggestedSetting;
  readonly entry: string | string[] | { readonly from: string; readonly to: string };
}

/** One entry to add to the configuration, and what it would do. */
export interface Suggestion extends Addition {
  readonly reason: string;
}

/** An addition, and the labels of the foreign keys or links that it stands for. */
export interface Entry extends Addition {
  readonly labels: readonly string[];
}

export function withEntries<Settings extends Pick<ConfigInput, SuggestedSetting>>(
  settings: Settings,
  additions: readonly Addition[],
): Settings {
  const lists = [...Map.groupBy(additions, ({ setting }) => setting)].map(([setting, added]) => [
    setting,
    [...(settings[setting] ?? []), ...added.map(({ entry }) => entry)],
  ]);
  return { ...settings, ...Object.fromEntries(lists) };
}

export function acceptTriggers(triggers: readonly (TriggerFacts & { isAccepted: boolean })[]): Suggestion[] {
  return triggers
    .filter(({ isAccepted }) => !isAccepted)
    .map((facts) => ({ setting: "allowTriggers", entry: facts.name, reason: summarizeTrigger(facts) }));
}

function amount(counts: readonly (number | undefined)[]): string {
  const sum = counts.reduce<number>((rows, count) => rows + (count ?? 0), 0);
  if (sum === 0) return "rows";
  return `${counts.includes(undefined) ? "at least " : ""}${sum.toLocaleString("en-US")} ${sum === 1 ? "row" : "rows"}`;
}

export function explain({ setting, entry, labels }: Entry, { schema, rowsByKey }: Widened): Suggestion {
  const foreignKeys = schema.graph.foreignKeys.filter(
    ({ label, origin }) => origin !== "server" && labels.includes(label),
  );
  const counts = labels.map((label) => rowsByKey.get(label));
  const rows = `${amount(counts)} ${labels.length > 1 ? `in ${labels.length} tables` : "there"}`;
  const effect =
    setting === "detach"
      ? `sets ${rows} to NULL, since follow could delete more than the parent owns`
      : `also deletes ${rows}`;
  const action = foreignKeys.find(({ origin }) => origin === "follow")?.action;
  const unindexed = foreignKeys.filter((each) => !each.child.physicalTables.every((table) => isIndexed(each, table)));
  const notes = [
    action && (action.startsWith("SET") ? `its ${action} fails` : `the key is ${action}`),
    counts.every((count) => count === 0) && "none now",
    unindexed.length > 0 && (labels.length > 1 ? `${unindexed.length} with no index` : "no index"),
  ].filter(Boolean);
  return { setting, entry, reason: notes.length > 0 ? `${effect} (${notes.join(", ")})` : effect };
}
