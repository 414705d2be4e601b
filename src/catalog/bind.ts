import type { Connection } from "../db/connection.ts";
import { usageError } from "../errors.ts";
import { type Entry, isWildcard, labelOf } from "./entries.ts";
import { findTables, splitMember } from "./names.ts";
import { inSchema, matches, matchingSchemas, type Pattern, patternOf, requireNoBareTable } from "./patterns.ts";

function isTenant(pattern: Pattern | undefined, schema: string): boolean {
  return !!pattern && schema !== "public" && matches(pattern, schema);
}

/** Whether one of these schemas is no tenant's. From there a link or a trigger can lead to any tenant. */
export function isShared(entries: readonly Entry[], schemas: readonly string[]): boolean {
  const rules = entries.filter(({ pattern, setting }) => pattern && setting !== "parents");
  return rules.length > 0 && schemas.some((schema) => !rules.some(({ pattern }) => isTenant(pattern, schema)));
}

/**
 * The entries for work that has `reached` these schemas: one for each schema in place of a rule's pattern, and none for
 * other tenants. A pattern in `parents` stays, since only the tables that share rows with the work's own matter there.
 */
export async function bindEntries(
  tx: Connection,
  entries: readonly Entry[],
  reached: readonly string[],
): Promise<Entry[]> {
  const needsAll = isShared(entries, reached);
  const isForOthers = ({ repeated }: Entry): boolean =>
    !!repeated && reached.length > 0 && reached.every((each) => each !== repeated.schema && repeated.schemas.has(each));
  const bound: Entry[] = [];
  for (const entry of entries.filter((each) => !isForOthers(each))) {
    const { pattern, setting } = entry;
    if (!pattern || setting === "parents") {
      await requireNoTypo(tx, entry, reached);
      bound.push(entry);
      continue;
    }
    if (setting === "links") await requireOneTenant(tx, entry, pattern);
    // These count even without the table, which may have been renamed: its rule must not lapse unnoticed.
    const own = reached.filter((schema) => isTenant(pattern, schema));
    if (own.length === 0) await requireNoTypo(tx, entry, reached);
    const others = needsAll ? await matchingSchemas(tx, pattern, labelOf(entry)) : [];
    for (const schema of new Set([...others, ...own])) bound.push(await inTenant(tx, entry, schema));
  }
  return bound;
}

/** The entry with this schema in place of its pattern. */
export async function inTenant(tx: Connection, entry: Entry, schema: string): Promise<Entry> {
  const { from, to, isTable, pattern, options } = entry;
  await requireNoBareTable(tx, options, schema, isTable ? `${labelOf(entry)}.${from}` : labelOf(entry));
  const bind = (name: string): string =>
    patternOf(name, isTable ? 2 : 3)?.schema === pattern?.schema ? inSchema(name, schema) : name;
  const tenant = { pattern: from[0] as string, schema };
  return { ...entry, from: from.map(bind), to: to.map(bind), pattern: undefined, tenant };
}

/** If a pattern matches nothing, there may be no tenant yet. Or it is misspelt, and meant for a schema of this work. */
async function requireNoTypo(tx: Connection, entry: Entry, reached: readonly string[]): Promise<void> {
  const { setting, options, pattern } = entry;
  if (!pattern || (await matchingSchemas(tx, pattern, labelOf(entry), 1)).length > 0) return;
  // If one of these lapses, no further row goes.
  if (["follow", "allowTriggers", "parents"].includes(setting) && Object.keys(options).length === 0) return;
  const schema = reached.find((each) => each !== "public");
  if (!schema) return;
  const problem = `no table matches ${entry.from}, and this work is in schema ${schema}, which it may be meant for.`;
  const remedy = "Check the pattern and the table's name, or leave the entry out until such a schema exists.";
  throw usageError("invalid_config", `${labelOf(entry)}: ${problem} ${remedy}`);
}

/** Keys repeat from one tenant to the next. So a link stays in its schema, or leads to a table that all of them share. */
async function requireOneTenant(tx: Connection, link: Entry, pattern: Pattern): Promise<void> {
  const { from, to } = link;
  const isOwn = (name: string): boolean => patternOf(name, 3)?.schema === pattern.schema;
  if ((isWildcard(link) || from.every(isOwn)) && to.every(isOwn)) return;
  if (from.every(isOwn) && !to.some((name) => patternOf(name, 3))) {
    const [target] = await findTables(tx, [{ name: splitMember(to[0] as string, "links").table, setting: "links" }]);
    if (!isTenant(pattern, target?.schema as string)) return;
  }
  const problem = `${from} to ${to} could join the rows of two schemas.`;
  throw usageError("invalid_config", `${labelOf(link)}: ${problem} Write the same pattern on both sides.`);
}
