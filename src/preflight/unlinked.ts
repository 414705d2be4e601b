import type { Graph } from "../catalog/graph.ts";
import { uniqueKeys } from "../catalog/indexes.ts";
import { APPLICATION_SCHEMA, SETTING_NAME } from "../catalog/names.ts";
import { isText } from "../catalog/tables.ts";
import type { Column, ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import { columnsSetting } from "./follow.ts";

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
}

const ID_ENDING = "(uuid|guid|id|key)$";
/** Many tables have a key of such a name, and those have nothing to do with each other. */
const COMMON_NAME = /^(|pk|name|code|slug|version|number|token|hash|path|type|date|day|u|o|ul|row|external|public)$/;

/** Names are compared in lower case and without separators. */
function plain(name: string): string {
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

/** Keys whose own name says what they identify: `runs.run_id`, `workflow_status.workflow_uuid`, `products.sku`. */
function sameNameTargets(table: Table): Target[] {
  return singleKeys(table).flatMap((column): Target[] => {
    const reference = plain(column.name);
    const stem = reference.replace(new RegExp(ID_ENDING), "");
    const namesTable = stem !== "" && singulars(table).some((name) => name.startsWith(stem) || name.endsWith(stem));
    const isPrimary = table.indexes.some((index) => index.isPrimary && index.columns.join() === column.name);
    return namesTable || (isPrimary && !COMMON_NAME.test(stem))
      ? [{ table, column, reference, maybeAsText: true }]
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
      SELECT c.oid, relnamespace, quote_ident(nspname) AS schema, ${plainSql("relname")} AS plain, nspname || '.' || relname AS label, ${raw(SETTING_NAME)} AS setting
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      WHERE relkind IN ('r', 'p') AND NOT relispartition AND ${raw(APPLICATION_SCHEMA)})
    SELECT c.oid AS "tableOid", c.label AS "tableLabel", c.oid::regclass AS "tableSqlName", attname AS column,
           name, label || '.' || attname AS label, setting || '.' || quote_ident(attname) AS setting,
           '*.' || quote_ident(attname) AS wildcard, c.schema,
           format_type(coalesce(nullif(typbasetype, 0), t.oid), -1) AS type, typcategory AS "typeCategory",
           EXISTS (SELECT FROM tables other WHERE other.relnamespace = c.relnamespace AND other.oid <> c.oid
                   AND other.plain IN (stem, stem || 's', stem || 'es', left(stem, -1) || 'ies')) AS "namesOtherTable"
    FROM pg_attribute JOIN tables c ON c.oid = attrelid JOIN pg_type t ON t.oid = atttypid,
         ${plainSql("attname")} name, regexp_replace(name, ${ID_ENDING}, '') stem
    WHERE ${plainSql("attname")} = ANY (${names}::text[]) AND attnum > 0 AND attinhcount = 0
      AND (c.oid, attnum) NOT IN (SELECT conrelid, unnest(conkey) FROM pg_constraint WHERE contype = 'f')
    ORDER BY label`);
}

/** Numbers of any size compare, and so do all kinds of text. */
function hasTypeOf({ type, typeCategory }: Candidate, column: Column): boolean {
  return type === column.type || (typeCategory === column.typeCategory && ["N", "S"].includes(typeCategory));
}

/** From this many tables with one column, a single link by its name is the better advice. */
const MANY_TABLES = 3;

function unlinked({ label }: Candidate, { table, column }: Target, from: string): Finding {
  const entry = `{ "from": ${JSON.stringify(from)}, "to": ${JSON.stringify(columnsSetting(table, [column]))} }`;
  return {
    code: "unlinked_column",
    severity: "warning",
    key: label,
    problem: `${label} is named like a key to ${table.label} but has no foreign key, so its rows would stay.`,
    remedy: `To delete them too: "links": [${entry}].`,
  };
}

/** Columns named like a key to a doomed table that neither a foreign key nor a link covers. Their rows would stay. */
export async function unlinkedReferences(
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
  const found = candidates.flatMap((candidate) => {
    const named = targets.get(candidate.name) ?? [];
    const target =
      named.find(({ column }) => hasTypeOf(candidate, column)) ??
      named.find(({ maybeAsText }) => maybeAsText && isText(candidate));
    return target && target.table.oid !== candidate.tableOid ? [{ candidate, target }] : [];
  });
  return { candidates, found };
}

/** A warning for each of those. */
export async function unlinkedColumns(tx: Connection, graph: Graph, links: readonly ForeignKey[]): Promise<Finding[]> {
  const { candidates, found } = await unlinkedReferences(tx, graph, links);
  // A wildcard takes every such column in the parent's schema, so it is offered only where each of them fits.
  const namesakes = Map.groupBy(candidates, ({ schema, wildcard }) => `${schema}.${wildcard}`);
  const targetOf = new Map(found.map(({ candidate, target }) => [candidate, target]));
  return found.map(({ candidate, target }) => {
    const own = `${target.table.label}.${target.column.name}`;
    const all = namesakes.get(`${candidate.schema}.${candidate.wildcard}`)?.filter(({ label }) => label !== own) ?? [];
    const isShared =
      all.length >= MANY_TABLES &&
      target.table.sqlName.startsWith(`${candidate.schema}.`) &&
      all.every((other) => targetOf.get(other)?.column === target.column);
    return unlinked(candidate, target, isShared ? candidate.wildcard : candidate.setting);
  });
}
