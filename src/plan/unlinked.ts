import type { Graph } from "../catalog/graph.ts";
import { uniqueKeys } from "../catalog/indexes.ts";
import { APPLICATION_SCHEMA, SETTING_NAME } from "../catalog/names.ts";
import { tablesLoggedTo } from "../catalog/read-triggers.ts";
import { isText } from "../catalog/tables.ts";
import type { Column, ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { columnsSetting } from "../preflight/follow.ts";

/** A unique column of a doomed table, and one name that a reference to it could have. */
interface Target {
  readonly table: Table;
  readonly column: Column;
  readonly reference: string;
  /** A text column of this name can be taken to spell a key of another type. */
  readonly maybeAsText: boolean;
}

/** A column that has no foreign key. */
interface Candidate extends Pick<Column, "type" | "typeCategory"> {
  readonly tableOid: string;
  readonly tableLabel: string;
  readonly tableName: string;
  readonly tableSqlName: string;
  /** As it is spelled, where `name` is plain. */
  readonly column: string;
  readonly name: string;
  readonly label: string;
  readonly setting: string;
  /** `*.column`, and the schema whose tables that would stand for. */
  readonly wildcard: string;
  readonly schema: string;
  /** Another table of its schema is named like the column, as `users` is for `user_id`. */
  readonly namesOtherTable: boolean;
  /** A column beside it that may say which table it refers to, as `source_type` does for `source_id`. */
  readonly typeColumn: string | null;
}

export const ID_ENDING = "(uuid|guid|id|key)$";
/** Many tables have a key of such a name, and those have nothing to do with each other. */
export const COMMON_NAME =
  /^(|pk|name|code|slug|version|number|token|hash|path|type|date|day|u|o|ul|row|external|public)$/;

/** Names are compared in lower case and without separators. */
export function plain(name: string): string {
  return name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
}

function singulars({ alias }: Table): string[] {
  const name = plain(alias);
  return [name, name.replace(/s$/, ""), name.replace(/es$/, ""), name.replace(/ies$/, "y")];
}

function singleKeys(table: Table): Column[] {
  return uniqueKeys(table)
    .filter((columns) => columns.length === 1)
    .flat();
}

export const stemOf = ({ name }: Column): string => plain(name).replace(new RegExp(ID_ENDING), "");

/** `login_tokens.token` is no more the target of every `token` than `tokens.name` is of every `name`. */
export function isNamedAfter(table: Table, column: Column): boolean {
  const stem = stemOf(column);
  return (
    stem !== "" &&
    !COMMON_NAME.test(plain(column.name)) &&
    singulars(table).some((name) => name.startsWith(stem) || name.endsWith(stem))
  );
}

/** Keys whose own name says what they identify: `runs.run_id`, `workflow_status.workflow_uuid`, `products.sku`. */
function sameNameTargets(table: Table): Target[] {
  return singleKeys(table).flatMap((column): Target[] => {
    const isPrimary = table.indexes.some((index) => index.isPrimary && index.columns.join() === column.name);
    return isNamedAfter(table, column) || (isPrimary && !COMMON_NAME.test(stemOf(column)))
      ? [{ table, column, reference: plain(column.name), maybeAsText: true }]
      : [];
  });
}

/** `run_uuid` for `runs.uuid`; and `run_id` for the first key, or for another of its own type. */
function tableNameTargets(table: Table): Target[] {
  const keys = singleKeys(table);
  const ids = keys.filter(({ name }, i) => i === 0 || new RegExp(ID_ENDING).test(plain(name)));
  return singulars(table).flatMap((name) => [
    ...keys.map((column) => ({ table, column, reference: name + plain(column.name), maybeAsText: true })),
    ...ids.map((column, i) => ({ table, column, reference: `${name}id`, maybeAsText: i === 0 })),
  ]);
}

function readCandidates(tx: Connection, targets: readonly Target[]): Promise<Candidate[]> {
  const plainSql = (name: string): unknown => raw(`lower(translate(${name}, '_- ', ''))`);
  const names = [...new Set(targets.map(({ reference }) => reference))];
  return tx.objects(sql`
    WITH tables AS MATERIALIZED (
      SELECT c.oid, relname, relnamespace, quote_ident(nspname) AS schema, ${plainSql("relname")} AS plain, nspname || '.' || relname AS label, ${raw(SETTING_NAME)} AS setting
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      WHERE relkind IN ('r', 'p') AND NOT relispartition AND ${raw(APPLICATION_SCHEMA)})
    SELECT c.oid AS "tableOid", c.label AS "tableLabel", relname AS "tableName", c.oid::regclass AS "tableSqlName", attname AS column,
           name, label || '.' || attname AS label, setting || '.' || quote_ident(attname) AS setting,
           '*.' || quote_ident(attname) AS wildcard, c.schema,
           format_type(coalesce(nullif(typbasetype, 0), t.oid), -1) AS type, typcategory AS "typeCategory",
           EXISTS (SELECT FROM tables other WHERE other.relnamespace = c.relnamespace AND other.oid <> c.oid
                   AND other.plain IN (stem, stem || 's', stem || 'es', left(stem, -1) || 'ies')) AS "namesOtherTable",
           (SELECT min(beside.attname::text) FROM pg_attribute beside
            WHERE beside.attrelid = c.oid AND ${plainSql("beside.attname")} = stem || 'type') AS "typeColumn"
    FROM pg_attribute JOIN tables c ON c.oid = attrelid JOIN pg_type t ON t.oid = atttypid,
         ${plainSql("attname")} name, regexp_replace(name, ${ID_ENDING}, '') stem
    WHERE ${plainSql("attname")} = ANY (${names}::text[]) AND attnum > 0 AND attinhcount = 0
      AND (c.oid, attnum) NOT IN (SELECT conrelid, unnest(conkey) FROM pg_constraint WHERE contype = 'f')
    ORDER BY label`);
}

/** Numbers of any size compare, and so do all kinds of text. */
export function hasTypeOf({ type, typeCategory }: Pick<Column, "type" | "typeCategory">, column: Column): boolean {
  return type === column.type || (typeCategory === column.typeCategory && ["N", "S"].includes(typeCategory));
}

function isInSchema({ sqlName }: Table, { schema }: Candidate): boolean {
  return sqlName.startsWith(`${schema}.`);
}

/** From this many tables with one column, a single link by its name is the better advice. */
const MANY_TABLES = 3;

/** Columns named like a key to a doomed table that neither a foreign key nor a link covers. Their rows would stay. */
async function unlinkedReferences(
  tx: Connection,
  graph: Graph,
  links: readonly ForeignKey[],
): Promise<{ candidates: Candidate[]; found: { candidate: Candidate; target: Target }[] }> {
  const tables = [...new Set([...graph.doomed].map((physical) => physical.partitionOf.at(-1) ?? physical))];
  const [bySameName, byTableName] = [tables.flatMap(sameNameTargets), tables.flatMap(tableNameTargets)];
  const linked = new Set(
    links.flatMap((key) => key.pairs.map(({ child }) => `${key.child.table.label}.${child.name}`)),
  );
  await tx.script("SET LOCAL enable_seqscan = on");
  const candidates = (await readCandidates(tx, [...bySameName, ...byTableName])).filter(
    ({ label }) => !linked.has(label),
  );

  // A key that is itself a reference, as `profiles.user_id` is, does not own its name.
  const owners = new Set(candidates.filter(({ namesOtherTable }) => !namesOtherTable).map(({ label }) => label));
  const owned = bySameName.filter(({ table, column }) => owners.has(`${table.label}.${column.name}`));
  const targets = Map.groupBy([...owned, ...byTableName], ({ reference }) => reference);
  const aliases = tables.map(({ alias }) => alias);
  const twins = await tx.rows(sql`
    SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class
    WHERE relkind IN ('r', 'p') AND quote_ident(relname) IN (SELECT unnest(${aliases}::text[]))`);
  const namesakes = new Set(twins.flat());
  const found = candidates.flatMap((candidate) => {
    // With a schema for each tenant, a column means the table in its own.
    const named = (targets.get(candidate.name) ?? []).filter(
      ({ table }) => isInSchema(table, candidate) || !namesakes.has(`${candidate.schema}.${table.alias}`),
    );
    const target =
      named.find(({ column }) => hasTypeOf(candidate, column)) ??
      named.find(({ maybeAsText }) => maybeAsText && isText(candidate));
    return target && target.table.oid !== candidate.tableOid ? [{ candidate, target }] : [];
  });
  return { candidates, found };
}

/** A link that would cover one such column, and maybe its namesakes. */
export interface LinkOffer {
  readonly link: { readonly from: string; readonly to: string };
  /** The link for this column alone. */
  readonly own: string;
  readonly column: string;
  readonly target: string;
  readonly typeColumn: string | null;
  /** Its name is evidence enough to put it in a suggested configuration. */
  readonly isLikely: boolean;
}

export async function linkOffers(tx: Connection, graph: Graph, links: readonly ForeignKey[]): Promise<LinkOffer[]> {
  const { candidates, found } = await unlinkedReferences(tx, graph, links);
  // A wildcard takes every such column in the parent's schema, so it is offered only where each of them fits.
  const namesakes = Map.groupBy(candidates, ({ schema, wildcard }) => `${schema}.${wildcard}`);
  const targetOf = new Map(found.map(({ candidate, target }) => [candidate, target]));
  const logs = found.length > 0 ? await tablesLoggedTo(tx, graph) : new Set();
  // A polymorphic column needs a `where`, which no name gives away. What a DELETE trigger writes is meant to stay.
  const isPlain = ({ typeColumn, tableName }: Candidate): boolean => !typeColumn && !logs.has(tableName.toLowerCase());
  return found.map(({ candidate, target }) => {
    const own = `${target.table.label}.${target.column.name}`;
    const all = namesakes.get(`${candidate.schema}.${candidate.wildcard}`)?.filter(({ label }) => label !== own) ?? [];
    const isShared =
      all.length >= MANY_TABLES &&
      isInSchema(target.table, candidate) &&
      all.every((other) => isPlain(other) && targetOf.get(other)?.column === target.column);
    const { wildcard, setting, label, typeColumn } = candidate;
    const link = { from: isShared ? wildcard : setting, to: columnsSetting(target.table, [target.column]) as string };
    // Far below the parent, a table that is keyed by `email` does not own every other `email`.
    const isMereNamesake = candidate.name === plain(target.column.name) && !new RegExp(ID_ENDING).test(candidate.name);
    const isLikely = isPlain(candidate) && (!isMereNamesake || target.table.label === graph.root.table.label);
    return { link, own: setting, column: label, target: target.table.label, typeColumn, isLikely };
  });
}

/** A warning for each such column. */
export async function unlinkedColumns(tx: Connection, graph: Graph, links: readonly ForeignKey[]): Promise<Finding[]> {
  return (await linkOffers(tx, graph, links)).map(({ link, ...facts }) =>
    finding("unlinked_column", {
      relation: { label: facts.column.replace(/\.[^.]*$/, ""), settingName: facts.own.replace(/\.[^.]*$/, "") },
      column: { name: facts.column.replace(/^.*\./, ""), sqlName: facts.own.replace(/^.*\./, "") },
      target: { label: facts.target },
      link,
    }),
  );
}
