import type { Connection } from "../db/connection.ts";
import { usageError } from "../errors.ts";
import { type Entry, isWildcard, labelOf, tableNames } from "./entries.ts";
import { findTables, splitMember } from "./names.ts";
import { identify, isIgnored, type Place, requireIgnorable, wildcardTables } from "./places.ts";

/** Entries whose names have been looked up. */
export interface Rules {
  /** One for each column, out of all the files. */
  readonly entries: readonly Entry[];
  /** By a table's name as written. */
  readonly oids: ReadonlyMap<string, string>;
  /** The columns of `ignore`. */
  readonly ignored: readonly Place[];
}

export function placeOf(names: readonly string[], oids: Rules["oids"]): Place {
  const parts = names.map((name) => splitMember(name, "links"));
  return { oid: oids.get(parts[0]?.table ?? "") ?? "*", columns: parts.map(({ member }) => member) };
}

/** Two names can mean one table, so it takes the catalog to tell which entries are for one column. */
export async function resolveRules(tx: Connection, bound: readonly Entry[]): Promise<Rules> {
  const oids = await findNamed(tx, bound);
  const idOf = (names: readonly string[]): string => identify(placeOf(names, oids));
  const isForColumns = ({ isTable, setting }: Entry): boolean => !isTable && setting !== "allowTriggers";
  const byColumn = new Map<string, Entry[]>();
  for (const file of Map.groupBy(bound.filter(isForColumns), ({ source }) => source).values()) {
    for (const [id, rules] of Map.groupBy(file, ({ from }) => idOf(from))) {
      requireOneRule(rules);
      byColumn.set(id, override(byColumn.get(id) ?? [], rules, idOf));
    }
  }
  const winners = new Set([...byColumn.values()].flat());
  const entries = bound.filter((entry) => (winners.has(entry) || !isForColumns(entry)) && !isWildcard(entry));
  const ignoring = entries.filter(({ setting }) => setting === "ignore");
  const places = new Map(ignoring.map((entry) => [entry, placeOf(entry.from, oids)]));
  await requireIgnorable(tx, places);
  const ignored = [...places.values()];

  // A table's own link for those columns wins over a wildcard.
  const taken = new Set(entries.filter(isLink).map(({ from }) => idOf(from)));
  for (const link of [...winners].filter(isWildcard)) {
    const own = placeOf(link.from, oids);
    for (const { oid, sqlName } of await wildcardTables(tx, link, own, placeOf(link.to, oids))) {
      const place = { ...own, oid };
      if (taken.has(identify(place)) || isIgnored(ignored, place) || identify(place) === idOf(link.to)) continue;
      const from = link.from.map((name) => sqlName + name.slice(name.indexOf(".")));
      oids.set(splitMember(from[0] as string, "links").table, oid);
      entries.push({ ...link, from });
    }
  }
  return { entries, oids, ignored };
}

/** `ignore` may also name a materialized view or a foreign table. */
async function findNamed(tx: Connection, entries: readonly Entry[]): Promise<Map<string, string>> {
  // A file's holds and triggers are among the configuration's own too, and an error should name the file.
  const named = entries
    .filter(({ pattern }) => !pattern)
    .toSorted((one, other) => Number(!one.source) - Number(!other.source))
    .flatMap((entry) => {
      const mayBeAny = isWildcard(entry) || ["ignore", "allowTriggers"].includes(entry.setting);
      const names = tableNames(entry).filter((name, i) => name !== "*" || !mayBeAny || i >= entry.from.length);
      return names.map((name) => ({ name, setting: labelOf(entry), isAnyKind: entry.setting === "ignore" }));
    });
  return new Map((await findTables(tx, named)).map(({ name, oid }) => [name, oid]));
}

const isLink = ({ setting }: Entry): boolean => setting === "links";

/** A link only says what a column refers to, so `detach` or `protect` may go with it, and `ignore` for rows that its `where` leaves. */
function requireOneRule(rules: readonly Entry[]): void {
  const isContrary = (one: Entry, other: Entry): boolean => {
    if (isLink(one)) return other.setting === "ignore" && !one.options.where;
    return other !== one && !isLink(other) && (one.setting !== other.setting || one.setting === "detach");
  };
  for (const one of rules) {
    const other = rules.find((each) => isContrary(one, each));
    if (other) throw contradiction(one, other);
  }
}

export function contradiction(one: Entry, other: Entry): Error {
  const problem = one.setting === other.setting ? "is listed twice" : `is in ${other.setting} too`;
  return usageError("invalid_config", `${labelOf(one)}: ${one.from} ${problem}. Keep one of the entries.`);
}

/** The rules for one column, from a stronger file and a weaker one. */
function override(stronger: Entry[], weaker: Entry[], idOf: (names: readonly string[]) => string): Entry[] {
  if (stronger.length === 0) return weaker;
  const action = stronger.find((entry) => !isLink(entry))?.setting;
  if (action === "follow" || action === "ignore") return stronger;
  // A polymorphic column has a link for each table that it refers to, and each is replaced alone.
  const isReplaced = (old: Entry): boolean =>
    stronger
      .filter(isLink)
      .some(({ to, options }) => !options.where || !old.options.where || idOf(to) === idOf(old.to));
  const keptLinks = weaker.filter((entry) => isLink(entry) && !isReplaced(entry));
  // Only an entry that names another action lifts a protection.
  const isKept = (entry: Entry): boolean => !isLink(entry) && (keptLinks.length > 0 || entry.setting === "protect");
  return [...stronger, ...keptLinks, ...(action ? [] : weaker.filter(isKept))];
}
