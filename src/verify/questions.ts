import { bare, matches, parentsOfRow } from "../catalog/expressions.ts";
import { link } from "../catalog/foreign-keys.ts";
import type { Schema } from "../catalog/load.ts";
import { isIgnored } from "../catalog/places.ts";
import { readTables } from "../catalog/read-tables.ts";
import { findColumn, isText, overlaps, ownRows, topOf, wholeTable } from "../catalog/tables.ts";
import type { Column, ColumnPair, ForeignKey, Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { catalog, condition, join, raw, type Sql, sql } from "../db/sql.ts";
import { type Names, stemOf } from "../plan/search/names.ts";
import { type Lookalike, lookalikeOf, searchReferences } from "../plan/search/search.ts";
import { linkFor, linksOn, undecidedColumns } from "../plan/undecided.ts";
import { hasValues } from "../rows/row.ts";
import { anyOf } from "./tally.ts";

/** Which rows of one table to look for, and what it means to find one. */
export interface Question {
  readonly source: Source;
  readonly columns: readonly string[];
  readonly where: Sql;
  /** `doubt`: the row may or may not be the parent's, for the reason in `cause`. */
  readonly answer: "remains" | "kept" | "doubt";
  readonly cause?: string;
  /** `where` reads the parent's row, which an archived row may have outlived. */
  readonly needsParent?: boolean;
  /** Its rows stay beside a tombstone, or are one. */
  readonly staysWithParent?: boolean;
}

type Key = Record<string, string>;

export const labelOf = ({ source, columns }: Question): string => `${source.table.label}.${columns}`;

/** The parent's own key, its foreign keys and links, and all that the search for references finds. */
export async function questionsAbout(tx: Connection, schema: Schema, key: Key): Promise<Question[]> {
  const { root } = schema.graph;
  const isToRoot = ({ parent }: ForeignKey): boolean => overlaps(parent, root) || overlaps(ownRows(parent.table), root);
  const declared = schema.allForeignKeys.filter(isToRoot);
  const unproven = (
    await tx.rows(catalog`SELECT oid FROM pg_constraint WHERE contype = 'f' AND NOT convalidated`)
  ).flat();
  const byDeclared = declared.flatMap((foreignKey) => {
    // A foreign key binds no table that inherits from its own, and no other partition.
    const family = foreignKey.isLink ? foreignKey.child : wholeTable(topOf(foreignKey.child.table));
    const isEnforced =
      foreignKey.triggerNames.size > 0 &&
      !unproven.includes(foreignKey.id) &&
      family.physicalTables.length === foreignKey.child.physicalTables.length;
    const isKept = foreignKey.origin === "protect";
    const ask = (each: ForeignKey): Question[] => byReference({ ...each, child: family }, key, { isEnforced, isKept });
    // Where `set` blanks rows that go on pointing at a tombstone, the graph has the key for those that are not blank yet.
    const unblanked = schema.graph.foreignKeys.filter(
      ({ id, where }) => id === foreignKey.id && where !== foreignKey.where,
    );
    const staysWithParent = unblanked.length > 0 || (foreignKey.origin === "server" && foreignKey.role === "protect");
    return [...ask(foreignKey).map((question) => ({ ...question, staysWithParent })), ...unblanked.flatMap(ask)];
  });
  const own: Question = {
    source: root,
    columns: Object.keys(key),
    where: hasValues(root.table, key),
    answer: "remains",
    staysWithParent: true,
  };
  const isAsked = (question: Question): boolean =>
    declared.some((each) => !each.where && each.label === labelOf(question));
  return [own, ...byDeclared, ...(await bySearch(tx, schema, key)).filter((question) => !isAsked(question))];
}

/** Rows under a hold are kept on purpose. The parent's own row is left all the same. */
export function withHolds(questions: readonly Question[], { graph, heldRows }: Schema): Question[] {
  const split = (question: Question): Question[] => {
    const holds = heldRows.filter(({ source }) => source.table.oid === question.source.table.oid);
    if (holds.length === 0 || question.answer !== "remains" || question.source === graph.root) return [question];
    const isHeld = anyOf(holds.map(({ where }) => condition(where)));
    return [
      { ...question, where: sql`${question.where} AND ${isHeld} IS NOT TRUE` },
      { ...question, answer: "kept" },
    ];
  };
  return questions.flatMap(split);
}

async function bySearch(tx: Connection, schema: Schema, key: Key): Promise<Question[]> {
  const top = topOf(schema.graph.root.table);
  const search = await searchReferences(tx, schema, schema.graph.doomed, true);
  const links = schema.allForeignKeys.filter(({ isLink }) => isLink);
  const named = search.lookalikes.filter(
    (found) => found.target === top && !found.type && linksOn(found, links).length === 0,
  );
  const polymorphic = search.polymorphic
    .flatMap((loose) => lookalikeOf(loose, top, [{ column: "id", certainty: "remote" }]))
    .filter((found) => linksOn(found, links).every(({ where }) => where));
  const below = undecidedColumns(schema, search).lookalikes.filter(
    ({ target, certainty }) => target !== top && certainty === "likely",
  );

  const oids = [...named, ...polymorphic, ...below].map(({ relation }) => relation.oid);
  const tables = await readTables(tx, oids);
  const asLink = ({ relation, pairs, target }: Lookalike, where?: string): ForeignKey => {
    const table = tables.get(relation.oid) as Table;
    const from = { table, columns: pairs.map(({ child }) => findColumn(table, child.name) as Column) };
    return link(from, { table: target, columns: pairs.map(({ parent }) => parent) }, where);
  };
  const ask = (found: Lookalike): Question[] => {
    const isKept = isIgnored(schema.ignored, { oid: found.relation.oid, columns: [found.column.name] });
    return byReference(asLink(found), key, { isKept, isPartial: !found.isWhole });
  };
  const isLinked = (found: Lookalike): boolean =>
    linksOn(found, links).some(({ parent }) => topOf(parent.table) === top);
  return [
    ...named.flatMap(ask),
    ...polymorphic.flatMap((found) => ask(found).flatMap((each) => byType(each, found, search.names, isLinked(found)))),
    ...below.map((found) =>
      dangling(asLink(found, linkFor(found)?.where), "have gone, and those may have been below this one"),
    ),
  ];
}

function byReference(
  foreignKey: ForeignKey,
  key: Key,
  { isEnforced, isKept, isPartial }: { isEnforced?: boolean; isKept: boolean; isPartial?: boolean },
): Question[] {
  const { child: source, parent, pairs } = foreignKey;
  const given = pairs.filter((pair) => Object.hasOwn(key, pair.parent.name));
  const answer = isKept ? "kept" : "remains";
  const isDecisive = given.length === Object.keys(key).length || given.length === pairs.length;
  if (isDecisive) {
    const tests = given.map((pair) => holds(foreignKey, pair, key[pair.parent.name] as string, !isEnforced));
    const where = join([...tests, condition(foreignKey.where)], " AND ");
    const question = { source, columns: given.map(({ child }) => child.name), where };
    const cause = "some of its rows hold part of this key, and no column has the rest";
    return [isPartial && !isKept ? { ...question, answer: "doubt", cause } : { ...question, answer }];
  }
  // It refers by other columns, whose values went with the row. If each of its rows has a parent, none can be that row's.
  const where = sql`EXISTS (SELECT ${parentsOfRow(foreignKey, hasValues(parent.table, key))}) AND ${condition(foreignKey.where)}`;
  const question: Question = {
    source,
    columns: pairs.map(({ child }) => child.name),
    where,
    answer,
    needsParent: true,
  };
  return isEnforced || isKept
    ? [question]
    : [question, dangling(foreignKey, "have gone, by other columns than this key")];
}

const UUID = /^\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?$/i;

/** Where no foreign key has checked the column, it may spell the value in another way. */
function holds(foreignKey: ForeignKey, pair: ColumnPair, value: string, isLenient: boolean): Sql {
  const { child, parent } = pair;
  const column = raw(child.sqlName);
  const typed = sql`${value}::${raw(parent.type)}`;
  if (child.typeCategory === "A" && parent.typeCategory !== "A") return sql`${typed}::text = ANY (${column}::text[])`;
  if (isLenient && (parent.type === "uuid" || UUID.test(value)) && (isText(child) || isText(parent))) {
    const digits = (text: Sql): Sql => sql`translate(lower(${text}::text COLLATE "C"), '{}- ', '')`;
    return sql`${digits(column)} = ${digits(typed)}`;
  }
  if (isText(parent) && !isText(child)) return sql`${column}::text = ${typed}::text`;
  return matches({ ...foreignKey, pairs: [pair] }, { child: bare, parent: () => typed });
}

function dangling(foreignKey: ForeignKey, gone: string): Question {
  const { child: source, parent, pairs } = foreignKey;
  const areSet = pairs.map(({ child }) => raw(`${child.sqlName} IS NOT NULL`));
  const where = sql`${join(areSet, " AND ")} AND ${condition(foreignKey.where)} AND NOT EXISTS (SELECT ${parentsOfRow(foreignKey)})`;
  const cause = `some of its rows point at rows of ${parent.table.label} that ${gone}`;
  return { source, columns: pairs.map(({ child }) => child.name), where, answer: "doubt", cause, needsParent: true };
}

/** A type that names no table could be the parent's, unless a link or another type shows how that is written. */
function byType(
  question: Question,
  { type, target, relation }: Lookalike,
  names: Names,
  isLinked: boolean,
): Question[] {
  const value = raw(`(${type?.expression} COLLATE "default")`);
  const meanings = (type?.values ?? []).map((each) => ({ each, all: names.ofType(each, relation.schema) }));
  const own = meanings
    .filter(({ all }) => all.some((meaning) => meaning.relation.oid === target.oid))
    .map(({ each }) => each);
  const others = meanings.filter(({ each, all }) => all.length > 0 && !own.includes(each)).map(({ each }) => each);
  // A rare type, or one that only an archive holds, is not among the values that have been read.
  const spellings = names.all.filter((each) => each.relation.oid === target.oid).map(({ name }) => stemOf(name));
  const spelled = [value, sql`regexp_replace(${value}, ${"^.*[:./\\\\]"}, '')`].map(
    (text) => sql`regexp_replace(lower(${text}), '[^[:alnum:]]', '', 'g') = ANY (${spellings}::text[])`,
  );
  const unless = sql`${question.where} AND ${value} <> ALL (${others}::text[])`;
  const isOwn = join([sql`${value} = ANY (${own}::text[])`, ...spelled], " OR ");
  const found = { ...question, where: sql`${unless} AND (${isOwn})` };
  if (isLinked || own.length > 0 || question.answer === "kept") return [found];
  const cause = `some of its rows hold this key, and their ${type?.column.name} names no table`;
  return [found, { ...question, where: sql`${unless} AND NOT (${isOwn})`, answer: "doubt", cause }];
}
