import pg from "pg";
import type { Schema } from "../catalog/load.ts";
import { isIgnored } from "../catalog/places.ts";
import { overlaps, topOf } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Link } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { keyEntry } from "../preflight/follow.ts";
import { type Lookalike, type LooseColumn, type Search, searchReferences } from "./search/search.ts";

/** NO ACTION is what a key gets when nobody has said what should happen. */
export function undecidedKeys({ graph, ignored }: Schema): ForeignKey[] {
  return graph.foreignKeys.filter(({ origin, action, child, pairs }) => {
    const place = { oid: child.table.oid, columns: pairs.map((pair) => pair.child.name) };
    return origin === "server" && action === "NO ACTION" && !isIgnored(ignored, place);
  });
}

/** The keys whose rows stay beside the parent's tombstone. */
export function stayingKeys({ graph, allForeignKeys }: Schema): ForeignKey[] {
  const blocking = allForeignKeys.filter(({ origin, role }) => origin === "server" && role === "protect");
  return graph.root.table.tombstone ? blocking.filter(({ parent }) => overlaps(parent, graph.root)) : [];
}

export function linksOn({ relation, column }: LooseColumn, links: readonly ForeignKey[]): ForeignKey[] {
  const own = links.filter(({ child }) => child.table.oid === relation.oid);
  return own.filter(({ pairs }) => pairs.some(({ child }) => child.name === column.name));
}

/** What a search has found and no setting speaks of. `unclear` are polymorphic, with a type that names no table, or none yet. */
export function undecidedColumns(
  schema: Schema,
  { names, lookalikes, polymorphic }: Search,
  otherLinks: readonly ForeignKey[] = [],
): { lookalikes: Lookalike[]; unclear: LooseColumn[] } {
  const links = [...schema.allForeignKeys.filter(({ isLink }) => isLink), ...otherLinks];
  const isOpen = ({ relation, column, certainty }: LooseColumn): boolean =>
    certainty !== "remote" && !isIgnored(schema.ignored, { oid: relation.oid, columns: [column.name] });
  const isLinked = (found: Lookalike): boolean =>
    linksOn(found, links).some(({ where, parent }) => !found.type || !where || topOf(parent.table) === found.target);
  const isClear = ({ relation, type }: LooseColumn): boolean =>
    !!type?.values?.length && type.values.every((value) => names.ofType(value, relation.schema).length > 0);
  const open = lookalikes.filter((found) => isOpen(found) && !isLinked(found));
  const unclear = polymorphic.filter((found) => isOpen(found) && !isClear(found) && linksOn(found, links).length === 0);
  return { lookalikes: open, unclear: unclear.filter((found) => !open.some(({ column }) => column === found.column)) };
}

/** Undefined where no link could delete the rows. */
export function linkFor({ relation, pairs, target, isWhole, type }: Lookalike): Link | undefined {
  if (!isWhole || relation.kind === "f") return undefined;
  const from = pairs.map(({ child }) => `${relation.settingName}.${child.sqlName}`);
  const to = pairs.map(({ parent }) => `${target.settingName}.${parent.sqlName}`);
  const where = type && { where: `${type.expression} = ${pg.escapeLiteral(type.values?.[0] ?? "").trim()}` };
  return pairs.length > 1 ? { from, to, ...where } : { from: from.join(), to: to.join(), ...where };
}

/** The columns whose rows would stay for want of a rule. `isStrict` adds what has left no row yet, but could: see `doctor --strict`. */
export async function undecidedFindings(
  tx: Connection,
  schema: Schema,
  { otherLinks, isStrict }: { otherLinks?: readonly ForeignKey[]; isStrict?: boolean } = {},
): Promise<Finding[]> {
  const search = await searchReferences(tx, schema);
  const { lookalikes, unclear } = undecidedColumns(schema, search, otherLinks);
  const keys = undecidedKeys(schema);
  const orm = search.orm && finding("orm_rules", { orm: search.orm });
  const mayHaveRows = ({ type }: LooseColumn): boolean => isStrict || type?.values?.length !== 0;
  const findings = [
    ...(isStrict ? keys : []).map((key) => finding("undecided_key", { key: key.label, entry: keyEntry(key) })),
    ...lookalikes.map((found) => finding("unlinked_column", { ...found, link: linkFor(found) })),
    ...unclear.filter(mayHaveRows).map((found) => finding("unlinked_column", found)),
  ];
  return orm && findings.length + keys.length > 0 ? [orm, ...findings] : findings;
}
