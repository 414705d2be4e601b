import { from, pointsAtAny } from "../catalog/expressions.ts";
import { isIndexed } from "../catalog/indexes.ts";
import type { Schema } from "../catalog/load.ts";
import { findColumn, isText, overlaps } from "../catalog/tables.ts";
import type { Column } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { outwaitLocks } from "../db/locks.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { unlinkedReferences } from "../plan/unlinked.ts";
import { hasValues } from "../rows/row.ts";
import { quoted, readParts, storedRows, useExactText } from "../rows/shape.ts";
import { type Owner, WHOLE_READ_LIMITS } from "./archives.ts";

/** What still holds a key. */
export interface Traces {
  readonly rowsByTable: Record<string, number>;
  /** The archives that hold the row, or rows from a drain of it. */
  readonly archives: readonly Owner[];
  /** The columns that were searched. */
  readonly checked: readonly string[];
  /** What could not be searched. */
  readonly findings: readonly Finding[];
}

interface Search {
  readonly label: string;
  readonly column: string;
  /** A FROM item. */
  readonly rows: Sql;
  readonly where: Sql;
}

/** Works by the key alone, so the row may have gone. `store` says whether this role can see our schema. */
export function findTraces(
  db: Database,
  schema: Schema,
  key: Record<string, string>,
  store: "absent" | "closed" | "open",
): Promise<Traces> {
  const find = async (tx: Connection): Promise<Traces> => {
    const { searches, findings } = await planSearches(tx, schema, key);
    const rowsByTable: Record<string, number> = {};
    for (const [label, own] of Map.groupBy(searches, (search) => search.label)) {
      // A row that holds the key in two columns is one row.
      const places = own.map(({ rows, where }) => sql`SELECT tableoid, ctid FROM ${rows} WHERE ${where}`);
      const rows = Number(await tx.value(sql`SELECT count(*) FROM (${join(places, " UNION ")}) found`));
      if (rows > 0) rowsByTable[label] = rows;
    }
    const access = await archiveAccess(tx, store);
    if (access === "closed") findings.push(finding("not_verified", { closedTable: "pgdrain.archive_rows" }));
    const archives = access === "open" ? await archivesWith(tx, schema, key) : [];
    return { rowsByTable, archives, checked: [...new Set(searches.map(({ column }) => column))], findings };
  };
  return outwaitLocks(() => db.read(find, undefined, WHOLE_READ_LIMITS));
}

async function planSearches(
  tx: Connection,
  { graph, allForeignKeys }: Schema,
  key: Record<string, string>,
): Promise<{ searches: Search[]; findings: Finding[] }> {
  const { root } = graph;
  const { label } = root.table;
  const isGiven = ({ name }: Column): boolean => Object.hasOwn(key, name);
  const searches = [
    { label, column: `${label}.${Object.keys(key)}`, rows: from(root), where: hasValues(root.table, key) },
  ];
  const findings: Finding[] = [];
  const byOtherKey = (column: string): Finding => finding("not_verified", { column, parent: label });

  for (const foreignKey of graph.foreignKeys.filter(({ parent }) => overlaps(parent, root))) {
    const { pairs, child, origin } = foreignKey;
    if (pairs.every(({ parent }) => isGiven(parent))) {
      const arrays = pairs.map(({ parent }) => sql`${[key[parent.name]]}`);
      const where = pointsAtAny(
        foreignKey,
        arrays,
        child.physicalTables.every((physical) => isIndexed(foreignKey, physical)),
      );
      searches.push({ label: child.table.label, column: foreignKey.label, rows: from(child), where });
    } else if (origin === "link") findings.push(byOtherKey(foreignKey.label));
  }

  const links = allForeignKeys.filter(({ origin }) => origin === "link");
  for (const { candidate, target } of (await unlinkedReferences(tx, graph, links)).found) {
    if (target.table.label !== label) continue;
    if (!isGiven(target.column)) {
      findings.push(byOtherKey(candidate.label));
      continue;
    }
    const value = sql`${key[target.column.name]}::${raw(target.column.type)}${raw(isText(candidate) ? "::text" : "")}`;
    const where = sql`${raw(quoted(candidate.column))} = ${value}`;
    searches.push({ label: candidate.tableLabel, column: candidate.label, rows: raw(candidate.tableSqlName), where });
  }
  return { searches, findings };
}

async function archiveAccess(tx: Connection, store: "absent" | "closed" | "open"): Promise<typeof store> {
  if (store !== "open") return store;
  const mayRead = await tx.value(raw("SELECT has_table_privilege(to_regclass('pgdrain.archive_rows'), 'SELECT')"));
  if (mayRead === undefined) return "absent";
  return mayRead === "t" ? "open" : "closed";
}

async function archivesWith(tx: Connection, { graph }: Schema, key: Record<string, string>): Promise<Owner[]> {
  const { table } = graph.root;
  const equals = (text: (name: string) => Sql): Sql =>
    join(
      Object.entries(key).map(([name, value]) => {
        const type = raw((findColumn(table, name) as Column).type);
        return sql`${text(name)}::${type} = ${value}::${type}`;
      }),
      " AND ",
    );
  useExactText(tx);
  const parts = await readParts(tx, sql`shape ->> 'label' = ${table.label} AND NOT shape ? 'update'`);
  const holdsRow = parts
    .filter(({ shape }) => Object.keys(key).every((name) => shape.columns.includes(name)))
    .map(({ shape }) => {
      const isRow = equals((name) => raw(`pgdrain_values[${shape.columns.indexOf(name) + 1}]`));
      return sql`EXISTS (SELECT FROM ${storedRows(shape, raw("archive_id = a.id"))} stored WHERE ${isRow})`;
    });
  // Another table's key need not even parse as this one's.
  const isItsDrain = sql`CASE WHEN d.parent_table = ${table.sqlName} THEN ${equals((name) => sql`(d.parent_key ->> ${name}::text)`)} END`;
  return tx.objects(sql`
    SELECT CASE WHEN run_id IS NULL THEN 'drain' ELSE 'run' END AS kind, coalesce(drain_id, run_id)::text AS id
    FROM pgdrain.archives a LEFT JOIN pgdrain.drains d ON d.id = drain_id
    WHERE EXISTS (SELECT FROM pgdrain.archive_rows WHERE archive_id = a.id) AND (${join([isItsDrain, ...holdsRow], " OR ")})
    ORDER BY a.id`);
}
