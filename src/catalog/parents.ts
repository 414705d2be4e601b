import type { Config } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { usageError } from "../errors.ts";
import { inTenant, requireNoneMeant } from "./bind.ts";
import type { Entry } from "./entries.ts";
import { splitName } from "./names.ts";
import { matches, matchingSchemas } from "./patterns.ts";
import type { Rules } from "./rules.ts";
import { overlaps, wholeTable } from "./tables.ts";
import type { Source, Table } from "./types.ts";
import { validateWhere } from "./validate.ts";

/** An entry of `parents`. */
export interface Parent {
  /** As it is written, but with a schema in place of a pattern. */
  readonly name: string;
  readonly table: Table;
  readonly settings: Config["parents"][string];
}

/** The entries whose table shares rows with `root`. No other name for those rows may get around a guard or a tombstone. */
export async function parentsOver(
  tx: Connection,
  { entries, oids }: Rules,
  tables: Iterable<Table>,
  root: Source,
): Promise<Parent[]> {
  const family = [...tables].filter((table) => overlaps(wholeTable(table), root));
  const parents: Parent[] = [];
  const unmatched: Entry[] = [];
  for (const entry of entries.filter(({ setting }) => setting === "parents")) {
    const { pattern, from, options: settings } = entry;
    const before = parents.length;
    for (const table of family) {
      if (table.oid === oids.get(from[0] as string)) parents.push({ name: from[0] as string, table, settings });
      const [schema = "", name] = pattern ? splitName(table.sqlName) : [];
      if (pattern && name === pattern.table && matches(pattern, schema))
        parents.push({ name: (await inTenant(tx, entry, schema)).from[0] as string, table, settings });
    }
    if (pattern && parents.length === before && (await matchingSchemas(tx, pattern, "parents", 1)).length === 0)
      unmatched.push(entry);
  }

  const [own, twin] = parents.filter(({ table }) => table === root.table);
  if (own && twin) {
    const problem =
      own.name === twin.name ? `two entries stand for ${own.name}` : `${own.name} and ${twin.name} are one table`;
    throw usageError("invalid_config", `parents: ${problem}. Keep one of the entries.`);
  }
  if (own) {
    await validateWhere(tx, root, own.settings.where, `parents.${own.name}.where`);
    return parents;
  }
  const guarded = parents.find(({ settings }) => settings.where !== undefined || settings.tombstone);
  if (guarded) {
    const problem = `${root.table.sqlName} shares rows with ${guarded.name}, which has a guard or a tombstone.`;
    throw usageError("guarded_elsewhere", `${problem} Name that table, or list this one in parents too.`);
  }
  for (const entry of unmatched.filter(({ options }) => Object.keys(options).length > 0))
    requireNoneMeant(entry, splitName(root.table.sqlName).slice(0, 1));
  return parents;
}
