import type { Link } from "../config/schema.ts";
import { suggestion, usageError } from "../errors.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { namedColumn, requireColumn } from "./columns.ts";
import { detached, setSetting } from "./detach.ts";
import { type Entry, labelOf } from "./entries.ts";
import { type ColumnList, followed, isForeignKeyOn, link } from "./foreign-keys.ts";
import { namingKeys, uniqueKeys } from "./indexes.ts";
import { type Names, splitMember } from "./names.ts";
import { protecting } from "./protect.ts";
import { contradiction } from "./rules.ts";
import { assignmentsOf } from "./set.ts";
import { overlaps, wholeTable } from "./tables.ts";
import type { Column, ForeignKey, Hook, Table, Trigger } from "./types.ts";

/** Gives the table for a name in a rule or in the request. */
export type TableLookup = (name: string) => Table;

function columnList(names: Readonly<Names>, setting: string, tableOf: TableLookup): ColumnList {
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
function configuredLink(entry: Entry, tableOf: TableLookup): ForeignKey {
  const { from, to, options } = entry;
  const foreignKey = resolveLink({ from: [...from], to: [...to], where: options.where }, labelOf(entry), tableOf);
  const { table } = foreignKey.parent;
  const targets = foreignKey.pairs.map(({ parent }) => parent.name);
  // An index under another collation can tell apart values that the column holds equal.
  const isTarget = ({ name, equality, collation }: Column): boolean =>
    targets.includes(name) && !(equality?.collation && collation?.isDeterministic === false);
  if (uniqueKeys(table).some((columns) => columns.every(isTarget))) return foreignKey;
  const columns = foreignKey.pairs.map(({ parent }) => parent.sqlName).join(", ");
  const problem = `${foreignKey.label} points at ${table.label} (${columns}), which is not unique, so another row's children could go.`;
  const remedy = `Link to a unique key, or run: CREATE UNIQUE INDEX ON ${table.sqlName} (${columns});`;
  throw usageError("invalid_config", `${labelOf(entry)}: ${problem} ${remedy}`);
}

/** What to do about an entry whose columns have no reference. */
const NO_KEY_REMEDIES: Partial<Record<Entry["setting"], string>> = {
  follow: "List all columns of a composite key in an array, or use links where there is no foreign key.",
  detach: "List all columns of a composite key in an array, or add the reference to links first.",
  protect: 'Add the reference to links first. For rows that may not go, write { "table": …, "where": … }.',
};

/** Whether it gives a foreign key or a link its rule. */
export function isKeyRule({ setting, isTable }: Entry): boolean {
  return setting in NO_KEY_REMEDIES && !isTable;
}

/** The foreign keys and then the links, each with its rule. */
export function configuredForeignKeys(
  declared: readonly ForeignKey[],
  entries: readonly Entry[],
  tableOf: TableLookup,
): ForeignKey[] {
  const links = entries.filter(({ setting }) => setting === "links").map((entry) => configuredLink(entry, tableOf));
  const all = [...declared, ...links];
  const rules = entries.filter(isKeyRule).map((entry) => {
    const list = columnList(entry.from, labelOf(entry), tableOf);
    if (all.some((foreignKey) => isForeignKeyOn(foreignKey, list))) return { ...entry, list };
    const problem = `there is no foreign key${entry.setting === "follow" ? "" : " or link"} on ${entry.from}.`;
    throw usageError("invalid_config", `${labelOf(entry)}: ${problem} ${NO_KEY_REMEDIES[entry.setting]}`);
  });
  return all.map((foreignKey) => {
    const own = rules.filter(({ list }) => isForeignKeyOn(foreignKey, list));
    if (own.some(({ setting }) => setting === "protect")) return protecting(foreignKey);
    const detach = own.find(({ setting }) => setting === "detach");
    // A link is followed anyway, but saying so overrides the `protect` of a rules file.
    if (!detach) return own.length > 0 && !foreignKey.isLink ? followed(foreignKey) : foreignKey;
    // One of them may name a partition, and the other its table.
    const other = own.find((each) => each !== detach);
    if (other) throw contradiction(detach, other);
    const { value, set } = detach.options;
    const values = value === undefined ? undefined : [value].flat().map(String);
    const assignments = set && assignmentsOf(foreignKey.child, set, setSetting(foreignKey), all);
    return detached(foreignKey, detach.list, values, assignments);
  });
}

export function configuredHooks(entries: readonly Entry[], tableOf: TableLookup): Hook[] {
  const hooks = entries.filter(({ setting }) => setting === "hooks");
  return hooks.map(({ from: [name = ""], options, tenant }, i) => {
    if (hooks.findIndex(({ from }) => from[0] === name) < i)
      throw usageError("invalid_config", `hooks: two entries stand for ${name}. Keep one of them.`);
    const table = tableOf(name);
    const columns =
      options.columns?.map((column) => namedColumn(table, column, `hooks.${name}`)) ?? namingKeys(table).flat();
    if (columns.length > 0)
      return { ...options, name: tenant?.pattern ?? name, tenant, source: wholeTable(table), columns };
    throw usageError("invalid_config", `hooks.${name}: the table has no key. List the columns that its hooks need.`);
  });
}

/** An entry of `allowTriggers`. Without a table or a name it is for any. */
export interface AllowedTrigger {
  readonly table?: Table;
  readonly name?: string;
}

export function allowedTriggers(entries: readonly Entry[], tableOf: TableLookup): AllowedTrigger[] {
  return entries
    .filter(({ setting }) => setting === "allowTriggers")
    .map(({ from }) => splitMember(from[0] as string, "allowTriggers"))
    .map(({ table, member }) => ({
      table: table === "*" ? undefined : tableOf(table),
      name: member === "*" ? undefined : member,
    }));
}

/** A wildcard never accepts a trigger on the parent's table: one that vetoes its DELETE would do so after all else has gone. */
export function isAccepted(
  allowed: readonly AllowedTrigger[],
  fired: { table: Table; trigger: Trigger; isOnParent: boolean },
): boolean {
  return allowed.some(({ table, name }) => {
    if (fired.isOnParent && !(table && name)) return false;
    return (!name || name === fired.trigger.name) && (!table || overlaps(wholeTable(table), wholeTable(fired.table)));
  });
}

/** A warning only: a migration may be about to create the trigger, or have just dropped it. */
export function unknownTriggers(allowed: readonly AllowedTrigger[]): Finding[] {
  return allowed.flatMap(({ table, name }): Finding[] => {
    if (!table || !name) return [];
    const tables = [table, ...table.partitionOf, ...wholeTable(table).physicalTables];
    // A restore asks for INSERT triggers to be accepted here too.
    const known = tables.flatMap(({ triggers }) =>
      triggers.filter((each) => each.onDelete || each.onInsert).map((each) => each.name),
    );
    if (known.includes(name)) return [];
    return [finding("unknown_trigger", { table: table.label, name, hint: suggestion(name, known).trim() })];
  });
}
