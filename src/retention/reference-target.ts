import { from } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import { topOf } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { condition, raw, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { idColumn, type Meaning } from "../plan/search/names.ts";
import { searchReferences } from "../plan/search/search.ts";

const SAMPLE_ROWS = 100_000;

/** Small numbers are keys of almost any table, so no sample shows that an entry of `orphans` names the wrong one. */
export async function misdirectedFindings(
  tx: Connection,
  schema: Schema,
  link: ForeignKey,
  setting: string,
): Promise<Finding[]> {
  const isTold = schema.allForeignKeys.some((other) => other.isLink && other.id === link.id);
  const sign = isTold ? undefined : await signOfOtherTable(tx, schema, link);
  return sign
    ? [finding("misdirected_reference", { setting, key: link.label, target: link.parent.table.label, sign })]
    : [];
}

async function signOfOtherTable(tx: Connection, schema: Schema, link: ForeignKey): Promise<string | undefined> {
  const [child, parent] = [topOf(link.child.table), topOf(link.parent.table)];
  const id = idColumn(link.pairs.map((pair) => pair.parent));
  const name = link.pairs.find((pair) => pair.parent === id)?.child.name ?? "";
  const { names, polymorphic, keyed } = await searchReferences(tx, schema, new Set([parent]));
  const declared = keyed.filter((each) => each.oid === child.oid && each.name === name && !each.isCarried);
  if (declared.some(({ parentOid }) => parentOid === parent.oid)) return undefined;
  const relationOf = (oid: string | undefined): Meaning["relation"] | undefined =>
    names.all.find(({ relation }) => relation.oid === oid)?.relation;
  if (declared[0])
    return `its ${declared[0].isLink ? "link" : "foreign key"} leads to ${relationOf(declared[0].parentOid)?.label}`;

  /** A `likely` meaning is the only one. */
  const otherTable = (meanings: Meaning[]): string | undefined =>
    meanings.find(({ certainty, relation }) => certainty === "likely" && relation.oid !== parent.oid)?.relation.label;
  const home = relationOf(child.oid)?.schema ?? "";
  const type = polymorphic.find(({ relation, column }) => relation.oid === child.oid && column.name === name)?.type;
  if (!type) {
    const other = otherTable(names.ofColumn(name, home).filter(({ relation }) => relation.oid !== child.oid));
    return other && `it is named after ${other}`;
  }
  const others = type.values?.filter((value) => otherTable(names.ofType(value, home))) ?? [];
  const query = sql`
    SELECT type FROM (
      SELECT ${raw(type.expression)} AS type, ${condition(link.where)} AS is_swept FROM ${from(link.child)}
      WHERE ${raw(type.expression)} = ANY (${others}::text[]) LIMIT ${SAMPLE_ROWS}) sample
    WHERE is_swept LIMIT 1`;
  const swept = others.length > 0 ? await tx.value(query) : undefined;
  return swept && `the entry takes in rows of type ${swept}, which refer to ${otherTable(names.ofType(swept, home))}`;
}
