import pg from "pg";
import { type Config, isHeldRows, type Link, type RulesFile } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { catalog, sql } from "../db/sql.ts";
import { suggestion, usageError } from "../errors.ts";
import { findTable, type Names, splitMember, splitName } from "./names.ts";
import { identify, type Place } from "./places.ts";
import { expandLinks } from "./wildcards.ts";

const SETTINGS = ["follow", "detach", "links", "protect", "ignore"] as const;
type Setting = (typeof SETTINGS)[number];
type Lists = Pick<RulesFile, Setting | "allowTriggers"> & { readonly source?: string };

/** One entry for a column, or for the columns of a composite key. */
interface Rule {
  readonly setting: Setting;
  readonly entry: unknown;
  readonly names: string[];
  /** The setting with its file, for errors. */
  readonly label: string;
  readonly link?: Link;
}

interface Relation {
  readonly oid: string;
  readonly columns: string[];
  /** The columns of each foreign key whose action changes its rows. */
  readonly actingKeys: string[][];
}

/**
 * The configuration with one rule for each column, out of its own lists and those of `extends`, and with its wildcard
 * links expanded. Two names can mean one table, so this takes the catalog.
 */
export async function resolveRules(tx: Connection, written: Config): Promise<{ config: Config; ignored: Place[] }> {
  if (written.extends.length + written.protect.length + written.ignore.length === 0)
    return { config: { ...written, links: await expandLinks(tx, written.links, []) }, ignored: [] };

  for (const file of written.extends) await requireTables(tx, file);
  const files = [written, ...written.extends].map(rulesOf);
  const relations = await readRelations(tx, files.flat());
  const idOf = (names: Names): string => identify(placeOf(names, relations));
  const byColumn = new Map<string, Rule[]>();
  for (const file of files) {
    for (const rule of file) requireFit(rule, relations);
    for (const [id, rules] of Map.groupBy(file, ({ names }) => idOf(names))) {
      requireOneRule(rules);
      byColumn.set(id, override(byColumn.get(id) ?? [], rules, idOf));
    }
  }
  const winners = new Set([...byColumn.values()].flat());
  const rules = files.flat().filter((rule) => winners.has(rule));
  const list = <Name extends Setting>(name: Name): Config[Name] =>
    rules.filter(({ setting }) => setting === name).map(({ entry }) => entry) as Config[Name];

  const ignored = list("ignore").map((names) => placeOf(names, relations));
  const links = await expandLinks(tx, list("links"), ignored);
  const protect = [...list("protect"), ...written.protect.filter(isHeldRows)];
  const lists = { follow: list("follow"), detach: list("detach"), ignore: list("ignore"), links, protect };
  return { config: { ...written, ...lists, extends: [] }, ignored };
}

function labelOf(setting: string, { source }: Lists): string {
  return source ? `${setting} in ${source}` : setting;
}

function rulesOf(file: Lists): Rule[] {
  return SETTINGS.flatMap((setting) =>
    file[setting].flatMap((entry): Rule[] => {
      const names = typeof entry === "string" || Array.isArray(entry) ? entry : "from" in entry && entry.from;
      if (!names) return [];
      const link = setting === "links" ? (entry as Link) : undefined;
      return [{ setting, entry, names: [names].flat(), label: labelOf(setting, file), link }];
    }),
  );
}

/** The entries that name no column are checked later too, but by then their file is not known. */
async function requireTables(tx: Connection, file: RulesFile): Promise<void> {
  for (const { table } of file.protect.filter(isHeldRows)) await findTable(tx, table, labelOf("protect", file));
  const setting = labelOf("allowTriggers", file);
  for (const entry of file.allowTriggers.filter((each) => !each.startsWith("*")))
    await findTable(tx, splitMember(entry, setting).table, setting);
}

/** By their names as written. `ignore` may also name a materialized view or a foreign table. */
async function readRelations(tx: Connection, rules: readonly Rule[]): Promise<Map<string, Relation>> {
  const labels = new Map(
    rules.flatMap(({ names, link, label }) =>
      [names, link?.to ?? []].flat().map((name) => [splitMember(name, label).table, label] as const),
    ),
  );
  labels.delete("*");
  const names = [...labels.keys()].filter((name) => splitName(name).length <= 2);
  const quoted = names.map((name) => splitName(name).map(pg.escapeIdentifier).join("."));
  const oids = await tx.rows(sql`
    SELECT pg_catalog.to_regclass(name)::pg_catalog.oid FROM pg_catalog.unnest(${quoted}::pg_catalog.text[]) name`);
  const found = await tx.objects<Relation & { name: string }>(catalog`
    SELECT name, c.oid,
           ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
           ARRAY(SELECT to_json(ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (conkey)))
                 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' AND confdeltype NOT IN ('a', 'r')) AS "actingKeys"
    FROM unnest(${names}::text[], ${oids.flat()}::oid[]) list (name, oid) JOIN pg_class c ON c.oid = list.oid`);
  const relations = new Map(found.map((relation) => [relation.name, relation]));
  // It throws, with the nearest name.
  for (const [name, label] of labels) if (!relations.has(name)) await findTable(tx, name, label);
  return relations;
}

function placeOf(names: Names, relations: ReadonlyMap<string, Relation>): Place {
  const parts = [names].flat().map((name) => splitMember(name, "links"));
  return { oid: relations.get(parts[0]?.table ?? "")?.oid ?? "*", columns: parts.map(({ member }) => member) };
}

function requireFit({ setting, names, link, label }: Rule, relations: ReadonlyMap<string, Relation>): void {
  for (const name of [names, link?.to ?? []].flat()) {
    const { table, member } = splitMember(name, label);
    const relation = relations.get(table);
    if (!relation || (setting === "ignore" && member === "*")) continue;
    if (!relation.columns.includes(member)) {
      const remedy = suggestion(member, relation.columns) || ` Its columns are ${relation.columns.join(", ")}.`;
      throw usageError("unknown_column", `${label}: ${table} has no column ${member}.${remedy}`);
    }
    const { oid } = relation;
    const isKey = (columns: string[]): boolean => identify({ oid, columns }) === identify(placeOf(names, relations));
    if (setting !== "ignore" || !relation.actingKeys.some(isKey)) continue;
    const problem = `the server deletes or changes the rows of ${names}, as its foreign key says.`;
    throw usageError("invalid_config", `${label}: ${problem} To keep them, list it in protect or detach.`);
  }
}

/** A link only says what a column refers to, so `detach` or `protect` may go with it, and `ignore` for rows that its `where` leaves. */
function requireOneRule(rules: readonly Rule[]): void {
  const isContrary = (one: Rule, other: Rule): boolean => {
    if (one.link) return other.setting === "ignore" && !one.link.where;
    return other !== one && !other.link && (one.setting !== other.setting || one.setting === "detach");
  };
  for (const one of rules) {
    const other = rules.find((each) => isContrary(one, each));
    if (other)
      throw usageError(
        "invalid_config",
        `${one.label}: ${one.names} ${one.setting === other.setting ? "is listed twice" : `is in ${other.setting} too`}. Keep one of the entries.`,
      );
  }
}

/** The rules for one column, from a stronger file and a weaker one. */
function override(stronger: Rule[], weaker: Rule[], idOf: (names: Names) => string): Rule[] {
  if (stronger.length === 0) return weaker;
  const links = stronger.flatMap(({ link }) => link ?? []);
  const action = stronger.find(({ link }) => !link)?.setting;
  if (action === "follow" || action === "ignore") return stronger;
  // A polymorphic column has a link for each table that it refers to, and each is replaced alone.
  const isReplaced = (old: Link): boolean =>
    links.some((link) => !link.where || !old.where || idOf(link.to) === idOf(old.to));
  const keptLinks = weaker.filter(({ link }) => link && !isReplaced(link));
  // Only an entry that names another action lifts a protection.
  const isKept = ({ link, setting }: Rule): boolean => !link && (keptLinks.length > 0 || setting === "protect");
  const keptActions = action ? [] : weaker.filter(isKept);
  return [...stronger, ...keptLinks, ...keptActions];
}
