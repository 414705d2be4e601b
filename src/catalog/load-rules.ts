import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { outwaitLocks } from "../db/locks.ts";
import { bindEntries } from "./bind.ts";
import { handsOver, setSetting, validatePlaceholder } from "./detach.ts";
import { type Entry, labelOf, tableNames } from "./entries.ts";
import { roleAmong } from "./foreign-keys.ts";
import type { Place } from "./places.ts";
import { readForeignKeys, referencedTables } from "./read-foreign-keys.ts";
import { readTables } from "./read-tables.ts";
import { placeOf, type Rules, resolveRules } from "./rules.ts";
import { cannotFail, validateSet, withStoredValues } from "./set.ts";
import {
  type AllowedTrigger,
  allowedTriggers,
  configuredForeignKeys,
  configuredHooks,
  isKeyRule,
  type TableLookup,
} from "./settings.ts";
import { wholeTable } from "./tables.ts";
import type { ForeignKey, Hook, Source, Table } from "./types.ts";
import { validateLink, validateWhere } from "./validate.ts";

/** The tables that some rules name, all that lies below them, and what the rules make of those. */
export interface LoadedRules {
  /** By oid. */
  readonly tables: ReadonlyMap<string, Table>;
  readonly tableOf: TableLookup;
  /** Also the keys beyond a graph, which a longer `follow` would bring in. */
  readonly allForeignKeys: readonly ForeignKey[];
  /** The rows that `protect` keeps. */
  readonly heldRows: readonly { readonly source: Source; readonly where: string }[];
  readonly hooks: readonly Hook[];
  readonly allowedTriggers: readonly AllowedTrigger[];
  /** The columns of `ignore`. */
  readonly ignored: readonly Place[];
}

/** For checks that have no table of their own. A pattern stands for every tenant, or else is only checked. */
export function loadRules(db: Database, entries: readonly Entry[], bindsPatterns: boolean): Promise<LoadedRules> {
  const load = async (tx: Connection): Promise<LoadedRules> => {
    const bound = await bindEntries(tx, entries, bindsPatterns ? ["public"] : []);
    return applyRules(tx, await resolveRules(tx, bound), new Map(), false);
  };
  return outwaitLocks(() => db.readAtLength(load));
}

/** Checks all that does not depend on a graph. `others` are the oids of further tables to load, by name. */
export async function applyRules(
  tx: Connection,
  { entries, oids, ignored }: Rules,
  others: Rules["oids"],
  isFast: boolean,
): Promise<LoadedRules> {
  const oidOf = (name: string): string => others.get(name) ?? oids.get(name) ?? "";
  const named = entries.filter(({ setting }) => setting !== "parents" && setting !== "ignore").flatMap(tableNames);
  // A rule names a key by its child, and can be checked only once its parent is loaded too.
  const keys = entries.filter(isKeyRule).map(({ from }) => placeOf(from, oids));
  const wanted = [...others.values(), ...named.map(oidOf).filter(Boolean), ...(await referencedTables(tx, keys))];
  const tables = await readTables(tx, wanted, isFast);
  const tableOf: TableLookup = (name) => tables.get(oidOf(name)) as Table;

  const declared = await readForeignKeys(tx, tables);
  const allForeignKeys = await withRoles(tx, configuredForeignKeys(declared, entries, tableOf));
  for (const foreignKey of allForeignKeys) {
    if (foreignKey.isLink) await validateLink(tx, foreignKey, "links");
    if (foreignKey.placeholder) await validatePlaceholder(tx, foreignKey);
  }
  const heldRows = new Map<string, LoadedRules["heldRows"][number]>();
  for (const entry of entries.filter(({ setting, isTable }) => setting === "protect" && isTable).toReversed()) {
    const [source, where] = [wholeTable(tableOf(entry.from[0] as string)), entry.options.where as string];
    await validateWhere(tx, source, where, `${labelOf(entry)}: the where of ${source.table.label}`);
    heldRows.set(`${source.table.oid} ${where}`, { source, where });
  }
  return {
    tables,
    tableOf,
    allForeignKeys,
    heldRows: [...heldRows.values()].toReversed(),
    hooks: configuredHooks(entries, tableOf),
    allowedTriggers: allowedTriggers(entries, tableOf),
    ignored,
  };
}

async function withRoles(tx: Connection, foreignKeys: readonly ForeignKey[]): Promise<ForeignKey[]> {
  const all: ForeignKey[] = [];
  for (const foreignKey of foreignKeys) {
    const { child, set } = foreignKey;
    if (set) await validateSet(tx, child, set, setSetting(foreignKey));
    const isSetSafe = !set || (!handsOver(foreignKey) && (await cannotFail(tx, child.physicalTables, set)));
    const stored = set && { set: await withStoredValues(tx, child.table, set) };
    all.push({ ...foreignKey, ...stored, role: roleAmong(foreignKey, foreignKeys, isSetSafe) });
  }
  return all;
}
