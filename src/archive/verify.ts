import type { Schema } from "../catalog/load.ts";
import { findColumn } from "../catalog/tables.ts";
import type { Column, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { sqlState } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import { join, raw, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { readParts, useExactText } from "../rows/shape.ts";
import { type Owner, WHOLE_READ_LIMITS } from "./archives.ts";
import { findReferences, labelOf, type Reference } from "./references.ts";
import { readTargets, storedColumns, typedRows } from "./target.ts";

/** What still holds a key. */
export interface Traces {
  readonly rowsByTable: Record<string, number>;
  /** The archives that hold the row, a row with its key, or rows from a drain of it. */
  readonly archives: readonly Owner[];
  /** The columns that were searched. */
  readonly checked: readonly string[];
  /** What could not be searched. */
  readonly findings: readonly Finding[];
}

/** Works by the key alone, so the row may have gone. `store` says whether this role can see our schema. */
export function findTraces(
  db: Database,
  schema: Schema,
  key: Record<string, string>,
  store: "absent" | "closed" | "open",
): Promise<Traces> {
  const { table } = schema.graph.root;
  const find = async (tx: Connection): Promise<Traces> => {
    tx.set("enable_seqscan", "on");
    const references = await findReferences(tx, schema, key);
    const searched = references.filter(({ where }) => where);
    const rowsByTable = await countRows(tx, searched);
    const findings = references
      .filter(({ where, isEnforced }) => !where && !isEnforced)
      .map((reference) => finding("not_verified", { column: labelOf(reference), parent: table.label }));

    const access = await archiveAccess(tx, store);
    if (access === "closed") findings.push(finding("not_verified", { closedTable: "pgdrain.archive_rows" }));
    let archives: Owner[] = [];
    if (access === "open") {
      const { ids, unsearched } = await searchArchives(tx, references);
      archives = await ownersOf(tx, ids, table, key);
      findings.push(...[...unsearched].map((archivedTable) => finding("not_verified", { archivedTable })));
    }
    return { rowsByTable, archives, checked: [...new Set(searched.map(labelOf))], findings };
  };
  return outwaitLocks(() => db.read(find, undefined, WHOLE_READ_LIMITS));
}

async function countRows(tx: Connection, references: readonly Reference[]): Promise<Record<string, number>> {
  const rowsByTable: Record<string, number> = {};
  for (const [label, own] of Map.groupBy(references, ({ table }) => table)) {
    // A row that holds the key in two columns is one row.
    const places = own.map(({ rows, where }) => sql`SELECT tableoid, ctid FROM ${rows} WHERE ${where}`);
    const rows = Number(await tx.value(sql`SELECT count(*) FROM (${join(places, " UNION ")}) found`));
    if (rows > 0) rowsByTable[label] = rows;
  }
  return rowsByTable;
}

async function archiveAccess(tx: Connection, store: "absent" | "closed" | "open"): Promise<typeof store> {
  if (store !== "open") return store;
  const mayRead = await tx.value(raw("SELECT has_table_privilege(to_regclass('pgdrain.archive_rows'), 'SELECT')"));
  if (mayRead === undefined) return "absent";
  return mayRead === "t" ? "open" : "closed";
}

/** Puts the same questions to archived rows, and to the old values of updated ones, as to the tables. */
async function searchArchives(
  tx: Connection,
  references: readonly Reference[],
): Promise<{ ids: string[]; unsearched: Set<string> }> {
  useExactText(tx);
  const shapes = (await readParts(tx, raw("true"))).map(({ shape }) => shape);
  const targets = await readTargets(tx, shapes);
  const ids: string[] = [];
  const unsearched = new Set<string>();
  for (const shape of shapes) {
    const target = targets.get(shape.table);
    // Nothing says any longer what a dropped or renamed column referred to.
    const columns = storedColumns(shape).filter((name) => target?.columns.some((column) => column.name === name));
    if (columns.length < storedColumns(shape).length) unsearched.add(shape.label);
    if (!target) continue;
    const rows = typedRows(target, shape, raw("archive_id = pgdrain_archive"), columns);
    for (const { archivedAs, alias, where, columns: own } of references) {
      if (!archivedAs.includes(shape.label) || !own.every((name) => columns.includes(name))) continue;
      const search = sql`
        SELECT pgdrain_archive FROM (SELECT id FROM pgdrain.archives WHERE id <> ALL (${ids}::int8[])) others (pgdrain_archive)
        WHERE EXISTS (SELECT FROM (${rows}) ${raw(alias)} WHERE ${where})`;
      // A value may no longer fit its column's type, and a link's `where` may need a column that is not archived.
      const found = where && (await tx.rehearse(() => tx.rows(search), isMisfit));
      if (Array.isArray(found)) ids.push(...found.flat());
      else unsearched.add(shape.label);
    }
  }
  return { ids, unsearched };
}

const isMisfit = (cause: unknown): boolean => /^(42703|2[23])/.test(sqlState(cause) ?? "");

/** The work behind these archives, and the drains of the row itself that still have rows in theirs. */
function ownersOf(tx: Connection, ids: string[], table: Table, key: Record<string, string>): Promise<Owner[]> {
  const matches = Object.entries(key).map(([name, value]) => {
    const type = raw((findColumn(table, name) as Column).type);
    return sql`(d.parent_key ->> ${name}::text)::${type} = ${value}::${type}`;
  });
  // Another table's key need not even parse as this one's.
  const isItsDrain = sql`CASE WHEN d.parent_table = ${table.sqlName} THEN ${join(matches, " AND ")} END`;
  return tx.objects(sql`
    SELECT CASE WHEN run_id IS NULL THEN 'drain' ELSE 'run' END AS kind, coalesce(drain_id, run_id)::text AS id
    FROM pgdrain.archives a LEFT JOIN pgdrain.drains d ON d.id = drain_id
    WHERE EXISTS (SELECT FROM pgdrain.archive_rows WHERE archive_id = a.id) AND (a.id = ANY (${ids}::int8[]) OR ${isItsDrain})
    ORDER BY a.id`);
}
