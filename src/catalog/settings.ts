import { type Config, isHeldRows, type Link } from "../config/schema.ts";
import { suggestion, usageError } from "../errors.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { namedColumn, requireColumn } from "./columns.ts";
import { detached, setSetting } from "./detach.ts";
import { type ColumnList, followed, isForeignKeyOn, link } from "./foreign-keys.ts";
import { namingKeys, uniqueKeys } from "./indexes.ts";
import { type Names, splitMember } from "./names.ts";
import { holds, protecting } from "./protect.ts";
import { assignmentsOf } from "./set.ts";
import { overlaps, wholeTable } from "./tables.ts";
import type { Column, ForeignKey, Hook, Table, Trigger } from "./types.ts";
import { isWildcard } from "./wildcards.ts";

/** Gives the table for a name that `namedTables` listed. */
export type TableLookup = (name: string) => Table;

/** Every table that the settings of a drain name, with the setting that does. */
export function namedTables(config: Config): [name: string, setting: string][] {
  const { parents, hooks, follow, protect, detach, links, allowTriggers } = config;
  const owners = (setting: string, names: Names[]): string[] =>
    names.flat().map((name) => splitMember(name, setting).table);
  const bySetting = {
    parents: Object.keys(parents),
    hooks: Object.keys(hooks),
    follow: owners("follow", follow),
    protect: protect.flatMap((entry) => (isHeldRows(entry) ? entry.table : owners("protect", [entry]))),
    detach: detach.flatMap((entry) => owners("detach", [detachEntry(entry).from])),
    links: links.flatMap((entry) => owners("links", isWildcard(entry) ? [entry.to] : [entry.from, entry.to])),
    allowTriggers: allowTriggers.map((entry) => triggerEntry(entry).table).filter((name) => name !== "*"),
  };
  return Object.entries(bySetting).flatMap(([setting, names]) =>
    names.map((name): [string, string] => [name, setting]),
  );
}

function columnList(names: Names, setting: string, tableOf: TableLookup): ColumnList {
  const parts = [names].flat().map((name) => splitMember(name, setting));
  const [table, ...others] = new Set(parts.map((part) => tableOf(part.table)));
  if (!table || others.length > 0) {
    throw usageError("invalid_config", `${setting}: the columns of one key must be in one table, unlike ${names}.`);
  }
  return { table, columns: parts.map(({ member }) => requireColumn(table, member, setting)) };
}

export function resolveLink({ from, to, where }: Link, setting: string, tableOf: TableLookup): ForeignKey {
  const [child, parent] = [columnList(from, setting, tableOf), columnList(to, setting, tableOf)];
  if (child.columns.length === parent.columns.length) return link(child, parent, where);
  throw usageError("invalid_config", `${setting}: ${from} and ${to} differ in length. Give each column its partner.`);
}

/** Rows that point at a value that two rows hold would go with either. An orphan sweep needs no such rule: it waits for both. */
function requireUniqueTarget(foreignKey: ForeignKey): ForeignKey {
  const { table } = foreignKey.parent;
  const targets = foreignKey.pairs.map(({ parent }) => parent.name);
  // An index under another collation can tell apart values that the column holds equal.
  const isTarget = ({ name, equality, collation }: Column): boolean =>
    targets.includes(name) && !(equality?.collation && collation?.isDeterministic === false);
  if (uniqueKeys(table).some((columns) => columns.every(isTarget))) return foreignKey;
  const columns = foreignKey.pairs.map(({ parent }) => parent.sqlName).join(", ");
  const problem = `${foreignKey.label} points at ${table.label} (${columns}), which is not unique, so another row's children could go.`;
  const remedy = `Link to a unique key, or run: CREATE UNIQUE INDEX ON ${table.sqlName} (${columns});`;
  throw usageError("invalid_config", `links: ${problem} ${remedy}`);
}

/** What to do about an entry whose columns have no reference. */
const NO_KEY_REMEDIES = {
  follow: "List all columns of a composite key in an array, or use links where there is no foreign key.",
  detach: "List all columns of a composite key in an array, or add the reference to links first.",
  protect: 'Add the reference to links first. For rows that may not go, write { "table": …, "where": … }.',
};

/** The foreign keys with `follow` applied, and then the links; `detach` and `protect` apply to both. Wildcards must have been expanded. */
export function configuredForeignKeys(
  declared: readonly ForeignKey[],
  config: Config,
  tableOf: TableLookup,
): ForeignKey[] {
  const keyAmong = (keys: readonly ForeignKey[], names: Names, setting: keyof typeof NO_KEY_REMEDIES): ColumnList => {
    const list = columnList(names, setting, tableOf);
    if (keys.some((foreignKey) => isForeignKeyOn(foreignKey, list))) return list;
    const problem = `there is no foreign key${setting === "follow" ? "" : " or link"} on ${names}.`;
    throw usageError("invalid_config", `${setting}: ${problem} ${NO_KEY_REMEDIES[setting]}`);
  };
  const links = config.links.map((entry) => requireUniqueTarget(resolveLink(entry, "links", tableOf)));
  // A link is followed anyway, but saying so overrides the `protect` of a rules file.
  const follow = config.follow.map((names) => keyAmong([...declared, ...links], names, "follow"));
  const isFollowed = (foreignKey: ForeignKey): boolean => follow.some((list) => isForeignKeyOn(foreignKey, list));
  const all = [...declared.map((foreignKey) => (isFollowed(foreignKey) ? followed(foreignKey) : foreignKey)), ...links];
  const detach = config.detach
    .map(detachEntry)
    .map((entry) => ({ ...entry, list: keyAmong(all, entry.from, "detach") }));
  const protect = config.protect.flatMap((entry) => (isHeldRows(entry) ? [] : keyAmong(all, entry, "protect")));
  return all.map((foreignKey) => {
    if (protect.some((list) => isForeignKeyOn(foreignKey, list))) return protecting(foreignKey);
    const [entry, twin] = detach.filter(({ list }) => isForeignKeyOn(foreignKey, list));
    if (!entry) return foreignKey;
    const set = entry.set && assignmentsOf(foreignKey.child, entry.set, setSetting(foreignKey), all);
    if (!twin && !isFollowed(foreignKey)) return detached(foreignKey, entry.list, entry.values, set);
    const problem = `${foreignKey.label} is ${isFollowed(foreignKey) ? "in follow too" : "listed twice"}.`;
    throw usageError("invalid_config", `detach: ${problem} Keep one of the entries.`);
  });
}

/** The rows that `protect` keeps. */
export function configuredHolds({ protect }: Config, tableOf: TableLookup): ForeignKey[] {
  return protect.filter(isHeldRows).flatMap(({ table, where }) => {
    const { label } = tableOf(table);
    return holds(
      wholeTable(tableOf(table)),
      `/* protect ${encodeURIComponent(label)} */ ${where}`,
      `${label} (protect)`,
    );
  });
}

function detachEntry(entry: Config["detach"][number]): {
  from: Names;
  values?: string[];
  set?: Record<string, string>;
} {
  if (typeof entry === "string" || Array.isArray(entry)) return { from: entry };
  return { ...entry, values: entry.value === undefined ? undefined : [entry.value].flat().map(String) };
}

export function configuredHooks(config: Config, tableOf: TableLookup): Hook[] {
  return Object.entries(config.hooks).map(([name, hook]) => {
    const table = tableOf(name);
    const columns =
      hook.columns?.map((column) => namedColumn(table, column, `hooks.${name}`)) ?? namingKeys(table).flat();
    const written = (hook as Partial<Hook>).tenant?.pattern ?? name;
    if (columns.length > 0) return { ...hook, name: written, source: wholeTable(table), columns };
    throw usageError("invalid_config", `hooks.${name}: the table has no key. List the columns that its hooks need.`);
  });
}

export type TriggerPolicy = (table: Table, trigger: Trigger, isParentTable: boolean) => boolean;

/** A wildcard never accepts a trigger on the parent's table: one that vetoes its DELETE would do so after all else has gone. */
export function triggerPolicy(config: Config, tableOf: TableLookup): TriggerPolicy {
  const entries = config.allowTriggers.map(triggerEntry);
  return (table, trigger, isParentTable) =>
    entries.some((entry) => {
      if (isParentTable && (entry.table === "*" || entry.member === "*")) return false;
      const isOnTable = entry.table === "*" || overlaps(wholeTable(tableOf(entry.table)), wholeTable(table));
      return isOnTable && ["*", trigger.name].includes(entry.member);
    });
}

/** A warning only: a migration may be about to create the trigger, or have just dropped it. */
export function unknownTriggers({ allowTriggers }: Config, tableOf: TableLookup): Finding[] {
  return allowTriggers.flatMap((entry): Finding[] => {
    const { table, member } = triggerEntry(entry);
    if (table === "*" || member === "*") return [];
    const named = tableOf(table);
    const tables = [named, ...named.partitionOf, ...wholeTable(named).physicalTables];
    // A restore asks for INSERT triggers to be accepted here too.
    const known = tables.flatMap(({ triggers }) =>
      triggers.filter((each) => each.onDelete || each.onInsert).map(({ name }) => name),
    );
    if (known.includes(member)) return [];
    return [finding("unknown_trigger", { table: named.label, name: member, hint: suggestion(member, known).trim() })];
  });
}

export function triggerEntry(entry: string): { table: string; member: string } {
  return splitMember(entry === "*" ? "*.*" : entry, "allowTriggers");
}
