import type { Config } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { usageError } from "../errors.ts";
import { inTenant } from "./bind.ts";
import { splitName } from "./names.ts";
import { matches } from "./patterns.ts";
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
  for (const entry of entries.filter(({ setting }) => setting === "parents")) {
    const { pattern, from, options: settings } = entry;
    for (const table of family) {
      if (table.oid === oids.get(from[0] as string)) parents.push({ name: from[0] as string, table, settings });
      const [schema = "", name] = pattern ? splitName(table.sqlName) : [];
      if (pattern && name === pattern.table && matches(pattern, schema))
        parents.push({ name: (await inTenant(tx, entry, schema)).from[0] as string, table, settings });
    }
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
  return parents;
}
