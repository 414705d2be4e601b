import { from } from "../catalog/expressions.ts";
import { isText } from "../catalog/tables.ts";
import type { Column, ColumnPair, ForeignKey, Index } from "../catalog/types.ts";
import { exactText } from "../db/exact-text.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";

// How an orphan sweep reads a reference. A link that finds no parent spares a row; here it dooms one. So a reference
// counts only if it is spelled as a key is, and any spelling of it is enough to find a parent.

const INTEGER_BITS: Record<string, number> = { smallint: 16, integer: 32, bigint: 64 };

/** Regular expressions take no case-insensitive collation, and citext has operators of its own. */
export const asText = ({ sqlName }: Column): string => `(${sqlName}::text COLLATE "default")`;

/** The key that a text spells, or NULL if the server would not print one so. undefined for a type that cannot be told. */
function keyFromText(text: string, { type, typeCategory }: Column): string | undefined {
  const when = (pattern: string, value: string): string => `CASE WHEN ${text} ~ '^(${pattern})$' THEN ${value} END`;
  const bits = INTEGER_BITS[type];
  if (bits) {
    const bound = 2n ** BigInt(bits - 1);
    const inRange = `CASE WHEN ${text}::numeric BETWEEN -${bound} AND ${bound - 1n} THEN ${text}::${type} END`;
    return when("0|-?[1-9][0-9]{0,18}", inRange);
  }
  if (type === "uuid") return when("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", `${text}::uuid`);
  if (type === "numeric") return when("-?(0|[1-9][0-9]{0,99})([.][0-9]{1,99})?", `${text}::numeric`);
  if (type === "date") return when("[0-9]{4}-[0-9]{2}-[0-9]{2}", text);
  if (typeCategory === "E")
    return `CASE WHEN ${text} = ANY (enum_range(NULL::${type})::text[]) THEN ${text}::${type} END`;
  return undefined;
}

function keyOf({ child, parent }: ColumnPair): string | undefined {
  if (!isText(child)) return child.sqlName;
  return isText(parent) ? `nullif(btrim(${asText(child)}), '')` : keyFromText(asText(child), parent);
}

export function isReadable(link: ForeignKey): boolean {
  return link.pairs.every((pair) => keyOf(pair) !== undefined);
}

export function requireReadable(link: ForeignKey, setting: string): ForeignKey {
  if (isReadable(link)) return link;
  const problem = `${link.label} holds keys of ${link.parent.table.label} as text, which for their type has many spellings`;
  throw usageError("invalid_config", `${setting}: ${problem}. Give the column its key's type.`);
}

/** For a statement on the link's child: its reference is set, and could be a key. */
export function isReference(link: ForeignKey): Sql {
  return raw(link.pairs.map((pair) => `${keyOf(pair)} IS NOT NULL`).join(" AND "));
}

/** Keys that are text have no one spelling, so these are looked up: either case, and the forms of a UUID or an integer. */
function spellings(child: Column): string {
  const forms = ["uuid", "digits", "'{' || uuid || '}'"].flatMap((form) => [
    `(${form}) COLLATE "C"`,
    `upper((${form}) COLLATE "C")`,
  ]);
  // OFFSET 0 has each step worked out once, and ASCII needs no locale.
  return `
    SELECT ARRAY[given, trimmed] || CASE
      WHEN uuid IS NOT NULL THEN ARRAY[${forms.join(", ")}] COLLATE "default"
      WHEN trimmed ~ '^[-+]?[0-9]+$' AND length(trimmed) < 99 THEN ARRAY[trimmed::numeric::text]
      ELSE ARRAY[lower(trimmed), upper(trimmed)] END
    FROM (SELECT *, CASE WHEN length(digits) = 32 AND digits !~ '[^0-9a-f]' THEN digits::uuid::text END AS uuid
          FROM (SELECT *, lower(replace(btrim(trimmed COLLATE "C", '{}'), '-', '')) AS digits
                FROM (SELECT ${asText(child)} AS given, btrim(${asText(child)}, E' \\t\\r\\n') AS trimmed) pgdrain_text
                OFFSET 0) pgdrain_digits OFFSET 0) pgdrain_forms`;
}

/** citext's own `=`, also where its schema is not in the search path. */
const equality = ({ type }: Column): string => (type.endsWith(".citext") ? `OPERATOR(${type.slice(0, -6)}=)` : "=");
const collation = (column: Column): string => (column.collation ? ` COLLATE ${column.collation.sqlName}` : "");

/** The child's column is the more lenient of the two. */
function ignoresCase({ child, parent }: ColumnPair): boolean {
  const isLenient = child.type.endsWith("citext") || child.collation?.isDeterministic === false;
  return isLenient && isText(parent) && (child.type !== parent.type || collation(child) !== collation(parent));
}

/** `plain` finds nearly every parent at little cost, so that only orphans pay for the others. */
type Way = "plain" | "bySpellings" | "stripped" | "asChild";

function waysOf({ pairs, parent }: ForeignKey): Way[] {
  const ways: Way[] = ["plain"];
  const leadsWithKey = ({ columns, predicate }: Index): boolean =>
    predicate === null && pairs.some((pair) => pair.parent.name === columns[0]);
  // Without an index, each lookup of spellings would scan the parents, whereas stripped values are hashed once.
  if (pairs.some((pair) => isText(pair.child) && isText(pair.parent)))
    ways.push(parent.physicalTables.every(({ indexes }) => indexes.some(leadsWithKey)) ? "bySpellings" : "stripped");
  if (pairs.some(ignoresCase)) ways.push("asChild");
  return ways;
}

/** Leaves out all in which two spellings can differ. */
function stripped(text: string): string {
  return `ltrim(lower(translate(${text}::text COLLATE "default", E'{}+- \\t\\r\\n', '')), '0')`;
}

function comparison(pair: ColumnPair, key: string, way: Way): string {
  const { child, parent } = pair;
  if (isText(child) && parent.type === "date") return `${exactText(key)} = ${keyOf(pair)}`;
  if (!isText(child) || !isText(parent)) return `${key}::${parent.type} = ${keyOf(pair)}`;
  if (way === "stripped") return `${stripped(key)} = ${stripped(child.sqlName)}`;
  if (way === "asChild" && ignoresCase(pair))
    return `${key}::${child.type}${collation(child)} ${equality(child)} ${child.sqlName}::${child.type}`;
  const operand =
    way === "plain"
      ? `${child.sqlName}::${parent.type}${collation(parent)}`
      : `ANY ((${spellings(child)})::${parent.type}[]${collation(parent)})`;
  return `${key}::${parent.type} ${equality(parent)} ${operand}`;
}

/** For a statement on the link's child: queries for the tableoid, ctid and xmin of its parents that meet `filter`. */
export function parentQueries(link: ForeignKey, filter: Sql = raw("true")): Sql[] {
  const keys = link.pairs.map(({ parent }, i) => `${parent.sqlName} AS pgdrain_${i}`).join(", ");
  return waysOf(link).map(
    (way) => sql`
      SELECT pgdrain_table, pgdrain_ctid, pgdrain_xmin
      FROM (SELECT tableoid AS pgdrain_table, ctid AS pgdrain_ctid, xmin AS pgdrain_xmin, ${raw(keys)}
            FROM ${from(link.parent)} WHERE ${filter}) pgdrain_parent
      WHERE ${raw(link.pairs.map((pair, i) => comparison(pair, `pgdrain_${i}`, way)).join(" AND "))}`,
  );
}

export function hasNoParent(link: ForeignKey, filter?: Sql): Sql {
  return join(
    parentQueries(link, filter).map((query) => sql`NOT EXISTS (${query})`),
    " AND ",
  );
}
