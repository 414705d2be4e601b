import type { ConfigInput } from "../../config/schema.ts";
import { clip } from "../../findings/summary.ts";
import { SUGGESTED_SETTINGS, type SuggestedSetting, type Suggestion } from "../../plan/entries.ts";

/** No line of a plan is longer, unless a name makes it so. */
const WIDEST = 160;

/** A name can hold what would end a comment or steer the terminal. */
function escaped(text: string): string {
  return text.replace(/[\p{Cc}\u2028\u2029]/gu, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Valid as JSON and as JavaScript. */
export function literal(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object" || value === null) return escaped(JSON.stringify(value));
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return `{ ${members.map(([name, member]) => `${literal(name)}: ${literal(member)}`).join(", ")} }`;
}

export function entryLine({ entry, reason }: Suggestion): string {
  return `${literal(entry)}, // ${escaped(reason)}`;
}

/** As many on a line as fit. */
function packed(entries: readonly unknown[], width: number): string[] {
  const lines: string[] = [];
  for (const text of entries.map((entry) => `${literal(entry)},`)) {
    const last = lines.at(-1);
    if (last !== undefined && last.length + text.length < width) lines[lines.length - 1] = `${last} ${text}`;
    else lines.push(text);
  }
  return lines;
}

/** Entries with one reason, which follows them if it fits and otherwise stands above. */
function explained(same: readonly Suggestion[], width: number): string[] {
  const comment = `// ${escaped(same[0]?.reason ?? "")}`;
  const lines = packed(
    same.map(({ entry }) => entry),
    width,
  );
  const single = `${lines.join(" ")} ${comment}`;
  return single.length <= width ? [single] : [`${clip(comment, width - 1)}:`, ...lines];
}

const SETTING_NOTES: Record<SuggestedSetting, string> = {
  follow: "foreign keys to treat as CASCADE",
  detach: "foreign keys to treat as SET NULL",
  links: "found by their names: move to ignore any that is no reference, or whose rows should stay",
  allowTriggers: "read each one first: in a batch, a row's ancestors are still there",
};

/**
 * The lists that gain entries, each whole. With no file yet they stand in braces, as one. `isTight` puts entries that
 * have the same reason together. `choices` follow the others, commented out.
 */
export function configLines(
  config: ConfigInput,
  suggestions: readonly Suggestion[],
  choices: readonly Suggestion[],
  { isWholeFile, isTight }: { isWholeFile: boolean; isTight: boolean },
): string[] {
  const width = WIDEST - 4;
  const lists = SUGGESTED_SETTINGS.flatMap((setting) => {
    const added = suggestions.filter((each) => each.setting === setting);
    const open = choices.filter((each) => each.setting === setting);
    if (added.length + open.length === 0) return [];
    const lines = (some: readonly Suggestion[], room: number): string[] =>
      [...Map.groupBy(some, ({ reason }, i) => (isTight ? reason : i)).values()].flatMap((same) =>
        explained(same, room),
      );
    const listed = config[setting] ?? [];
    const entries = [
      ...packed(listed.slice(0, listed.length - added.length), width),
      ...lines(added, width),
      ...lines(open, width - 3).map((line) => `// ${line}`),
    ];
    return [`  "${setting}": [ // ${SETTING_NOTES[setting]}`, ...entries.map((line) => `    ${line}`), "  ],"];
  });
  return isWholeFile ? ["{", ...lists, "}"] : lists;
}
