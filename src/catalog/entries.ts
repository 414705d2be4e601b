import type { Config, RulesFile } from "../config/schema.ts";
import { FEWEST_TENANTS, splitMember, splitName } from "./names.ts";
import { type Pattern, patternOf } from "./patterns.ts";
import type { Hook } from "./types.ts";

const SETTINGS = ["parents", "hooks", "detach", "follow", "protect", "links", "ignore", "allowTriggers"] as const;
export type Setting = (typeof SETTINGS)[number];

type HandOver = Extract<Config["detach"][number], { from: unknown }>;
type Options = Config["parents"][string] & Config["hooks"][string] & Pick<HandOver, "value" | "set">;

/** One entry of a setting that names tables, whichever way it is written. */
export interface Entry extends Pick<Hook, "tenant"> {
  readonly setting: Setting;
  /** Its file in `extends`. */
  readonly source?: string;
  /** A table, or else one of its triggers or the columns of one key. */
  readonly from: readonly string[];
  readonly isTable: boolean;
  /** The columns that a link points at. */
  readonly to: readonly string[];
  readonly options: Options;
  /** Of the first name that has one. */
  readonly pattern?: Pattern;
  /** Where a list repeats this entry for many schemas, as a pattern would: its own schema, and all of those. */
  readonly repeated?: { readonly schema: string; readonly schemas: ReadonlySet<string> };
}

/** A list can have an entry for each of thousands of tenants, and each of their graphs needs it. */
const knownLists = new WeakMap<object, Entry[]>();

/** The configuration's own come first, and then those of `extends`, the strongest first. */
export function entriesOf(config: Config): Entry[] {
  const files: Partial<Pick<Config, Setting> & Pick<RulesFile, "source">>[] = [config, ...config.extends];
  return files.flatMap((file) =>
    SETTINGS.flatMap((setting) => {
      const list = file[setting];
      if (!list) return [];
      if (!knownLists.has(list)) knownLists.set(list, markRepeated(readList(list, setting, file.source)));
      return knownLists.get(list) as Entry[];
    }),
  );
}

function readList(list: Config[Setting], setting: Setting, source: string | undefined): Entry[] {
  const items = Array.isArray(list) ? list : Object.entries(list).map(([table, options]) => ({ table, ...options }));
  return items.map((item): Entry => {
    const written = typeof item === "string" || Array.isArray(item) ? { from: item } : item;
    const { table, from = [], to = [], ...options }: Options & Record<string, unknown> = written;
    const isTable = table !== undefined;
    const own = [table ?? (from === "*" && setting === "allowTriggers" ? "*.*" : from)].flat() as string[];
    const targets = [to].flat() as string[];
    const pattern = [...own, ...targets].map((name) => patternOf(name, isTable ? 2 : 3)).find(Boolean);
    return { setting, source, from: own, isTable, to: targets, options, pattern };
  });
}

function markRepeated(entries: Entry[]): Entry[] {
  const schemaOf = ({ from }: Entry): string => splitName(from[0] as string)[0] as string;
  const withoutSchema = (entry: Entry): string | undefined => {
    const names = [...entry.from, ...entry.to].map(splitName);
    const areQualified = names.every((parts) => parts.length === (entry.isTable ? 2 : 3));
    if (!areQualified || entry.pattern || schemaOf(entry) === "public") return undefined;
    return JSON.stringify(names.map(([schema, ...rest]) => [schema === schemaOf(entry) ? null : schema, ...rest]));
  };
  const marked = new Map<Entry, Entry>();
  for (const [shape, alike] of Map.groupBy(entries, withoutSchema)) {
    const schemas = new Set(shape ? alike.map(schemaOf) : []);
    if (schemas.size < FEWEST_TENANTS) continue;
    for (const entry of alike) marked.set(entry, { ...entry, repeated: { schema: schemaOf(entry), schemas } });
  }
  return entries.map((entry) => marked.get(entry) ?? entry);
}

/** The setting with its file, for errors. */
export function labelOf({ setting, source }: Entry): string {
  return source ? `${setting} in ${source}` : setting;
}

/** The names of the entry's tables, its own first. `*` stands for any. */
export function tableNames(entry: Entry): string[] {
  if (entry.isTable) return [...entry.from];
  return [...entry.from, ...entry.to].map((name) => splitMember(name, labelOf(entry)).table);
}

/** Whether it is a link from `*.column`, which stands for many tables. */
export function isWildcard({ setting, from }: Entry): boolean {
  return setting === "links" && from.every((name) => splitMember(name, "links").table === "*");
}
