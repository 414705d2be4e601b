import type { Config, Link } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { catalog } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import { findTable, splitMember } from "./names.ts";
import { inSchema, matches, matchingSchemas, type Pattern, patternOf, requireNoBareTable } from "./patterns.ts";
import { isWildcard } from "./wildcards.ts";

const LISTS = ["follow", "detach", "links", "protect", "ignore", "allowTriggers"] as const;
type Lists = Pick<Config, (typeof LISTS)[number]>;
type Entry = Lists[keyof Lists][number];

/** The entry with each name in it replaced. */
function renamed(entry: Entry, rename: (name: string, parts: 2 | 3) => string): Entry {
  if (typeof entry === "string") return rename(entry, 3);
  if (Array.isArray(entry)) return entry.map((name) => rename(name, 3));
  if ("table" in entry) return { ...entry, table: rename(entry.table, 2) };
  const to = "to" in entry && { to: renamed(entry.to, rename) };
  return { ...entry, from: renamed(entry.from, rename), ...to } as Entry;
}

/** One for each name in the entry that has a pattern. */
function patternsIn(entry: Entry): Pattern[] {
  const patterns: (Pattern | undefined)[] = [];
  renamed(entry, (name, parts) => {
    patterns.push(patternOf(name, parts));
    return name;
  });
  return patterns.filter((pattern) => pattern !== undefined);
}

/** The patterns of all settings but `parents` and the policies. */
export function rulePatterns(config: Config): Pattern[] {
  const entries = [config, ...config.extends].flatMap((file) => LISTS.flatMap((list): Entry[] => file[list]));
  return [...entries.flatMap(patternsIn), ...Object.keys(config.hooks).flatMap((name) => patternOf(name) ?? [])];
}

/** Keys repeat from one tenant to the next. So a link stays in its schema, or leads to a table that all of them share. */
async function requireOneTenant(tx: Connection, link: Link, pattern: Pattern): Promise<void> {
  const [from, to] = [link.from, link.to].map((names) => [names].flat()) as [string[], string[]];
  const isOwn = (name: string): boolean => patternOf(name, 3)?.schema === pattern.schema;
  if ((isWildcard(link) || from.every(isOwn)) && to.every(isOwn)) return;
  if (from.every(isOwn) && patternsIn(to).length === 0) {
    const oid = await findTable(tx, splitMember(to[0] as string, "links").table, "links");
    const home = await tx.value(catalog`
      SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ${oid}`);
    if (!isTenant([pattern], home as string)) return;
  }
  const problem = `${link.from} to ${link.to} could join the rows of two schemas.`;
  throw usageError("invalid_config", `links: ${problem} Write the same pattern on both sides.`);
}

export function isTenant(patterns: readonly Pattern[], schema: string): boolean {
  return schema !== "public" && patterns.some((pattern) => matches(pattern, schema));
}

/**
 * The configuration with an entry for each schema in place of a rule's pattern. Work that has `reached` only tenants'
 * schemas gets theirs. From a shared schema a link or a trigger can lead anywhere, so that gets every tenant's.
 */
export async function bindRules(tx: Connection, written: Config, reached: readonly string[]): Promise<Config> {
  const patterns = rulePatterns(written);
  if (patterns.length === 0) return written;
  const isShared = reached.some((schema) => !isTenant(patterns, schema));
  const schemasFor = async (pattern: Pattern, setting: string): Promise<string[]> => {
    // These count even without the table, which may have been renamed: its rule must not lapse unnoticed.
    const own = reached.filter((schema) => isTenant([pattern], schema));
    if (own.length > 0 && !isShared) return own;
    const all = await matchingSchemas(tx, pattern, setting);
    return isShared ? [...new Set([...all, ...own])] : [];
  };

  const bindLists = async <File extends Lists>(file: File): Promise<File> => {
    const lists: Record<string, Entry[]> = {};
    for (const setting of LISTS) {
      const bound: Entry[] = [];
      for (const entry of file[setting]) {
        const [pattern] = patternsIn(entry);
        if (!pattern) bound.push(entry);
        else if (setting === "links") await requireOneTenant(tx, entry as Link, pattern);
        for (const schema of pattern ? await schemasFor(pattern, setting) : []) {
          if (typeof entry === "object") await requireNoBareTable(tx, entry, schema, setting);
          const isOwn = (name: string, parts: 2 | 3): boolean => patternOf(name, parts)?.schema === pattern?.schema;
          bound.push(renamed(entry, (name, parts) => (isOwn(name, parts) ? inSchema(name, schema) : name)));
        }
      }
      lists[setting] = bound;
    }
    return { ...file, ...lists };
  };

  const files: Config["extends"] = [];
  for (const file of written.extends) files.push(await bindLists(file));
  const hooks: Config["hooks"] = {};
  for (const [name, hook] of Object.entries(written.hooks)) {
    const pattern = patternOf(name);
    if (!pattern) addOnce(hooks, name, hook, "hooks");
    for (const schema of pattern ? await schemasFor(pattern, "hooks") : [])
      addOnce(hooks, inSchema(name, schema), { ...hook, tenant: { pattern: name, schema } }, "hooks");
  }
  return { ...(await bindLists(written)), extends: files, hooks };
}

export function addOnce(entries: Record<string, object>, name: string, entry: object, setting: string): void {
  if (Object.hasOwn(entries, name))
    throw usageError("invalid_config", `${setting}: two entries stand for ${name}. Keep one of them.`);
  entries[name] = entry;
}
