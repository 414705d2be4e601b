import { handsOver } from "../catalog/detach.ts";
import { movesRows } from "../catalog/foreign-keys.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { catalog } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { writtenThrough } from "../rows/write.ts";

export type Privilege = "SELECT" | "UPDATE" | "DELETE" | "MAINTAIN";

/** What a drain does to each table. Locking a row takes UPDATE. */
export function neededPrivileges(graph: Graph): Map<Table, Set<Privilege>> {
  const needs = new Map<Table, Set<Privilege>>();
  const need = (tables: readonly (Table | undefined)[], ...privileges: Privilege[]): void => {
    for (const table of tables)
      if (table) needs.set(table, new Set(["SELECT", ...(needs.get(table) ?? []), ...privileges]));
  };
  for (const table of [graph.root.table, ...graph.doomed])
    need([table], "UPDATE", table.tombstone ? "UPDATE" : "DELETE");
  for (const physical of graph.doomed)
    need([writtenThrough(physical, false)], physical.tombstone ? "UPDATE" : "DELETE");
  for (const foreignKey of graph.foreignKeys) {
    need([foreignKey.parent.table, foreignKey.child.table, ...foreignKey.child.physicalTables]);
    if (foreignKey.placeholder || handsOver(foreignKey)) need([foreignKey.parent.table], "UPDATE");
    if (foreignKey.setColumns.length === 0) continue;
    for (const physical of foreignKey.child.physicalTables)
      need([physical, writtenThrough(physical, movesRows(foreignKey))], "UPDATE");
  }
  return needs;
}

interface Access {
  readonly sqlName: string;
  readonly schema: string;
  readonly role: string;
  readonly missing: Privilege[];
  readonly hasUsage: boolean;
  readonly hidesRows: boolean;
}

/** Missing grants, and row security that applies to the current role. */
export async function accessFindings(tx: Connection, graph: Graph): Promise<Finding[]> {
  const needs = [...neededPrivileges(graph)].map(([{ oid, sqlName }, privileges]) => ({
    oid,
    sqlName,
    privileges: [...privileges],
  }));
  const tables = await tx.objects<Access>(catalog`
    SELECT need."sqlName", relnamespace::regnamespace AS schema, quote_ident(current_user) AS role,
           ARRAY(SELECT p FROM unnest(privileges) p WHERE NOT has_table_privilege(oid, p)) AS missing,
           has_schema_privilege(relnamespace, 'USAGE') AS "hasUsage", row_security_active(oid) AS "hidesRows"
    FROM json_to_recordset(${JSON.stringify(needs)}) need (oid oid, "sqlName" text, privileges text[])
    CROSS JOIN LATERAL (SELECT relnamespace FROM pg_class WHERE oid = need.oid OFFSET 0) c`);
  const role = tables[0]?.role ?? "";
  const names = (some: Access[]): string => some.map(({ sqlName }) => sqlName).join(", ");

  const lacking = tables.filter(({ missing }) => missing.length > 0);
  const grants = [
    ...new Set(
      tables.filter(({ hasUsage }) => !hasUsage).map(({ schema }) => `GRANT USAGE ON SCHEMA ${schema} TO ${role};`),
    ),
    ...[...Map.groupBy(lacking, ({ missing }) => missing.join(", "))].map(
      ([list, some]) => `GRANT ${list} ON ${names(some)} TO ${role};`,
    ),
  ];
  const hidden = tables.filter(({ hidesRows }) => hidesRows);
  const need = "a drain reads, locks (which takes UPDATE) and deletes rows itself";
  return [
    ...(grants.length > 0 ? [finding("missing_grant", { role, need, grants })] : []),
    ...(hidden.length > 0 ? [finding("row_security", { role, tables: names(hidden) })] : []),
  ];
}

/** `role` is quoted already. */
export async function tempGrant(tx: Connection, role: string): Promise<string> {
  return `GRANT TEMPORARY ON DATABASE ${await tx.value(catalog`SELECT quote_ident(current_database())`)} TO ${role};`;
}

export async function missingTemp(tx: Connection): Promise<Finding | undefined> {
  const role = await tx.value(catalog`
    SELECT quote_ident(current_user) WHERE NOT has_database_privilege(current_database(), 'TEMP')`);
  const need = "a trigger rejects a direct DELETE, and it takes a temporary table to rehearse a cascade";
  return role ? finding("missing_grant", { role, need, grants: [await tempGrant(tx, role)] }) : undefined;
}
