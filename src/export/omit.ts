import { findTable, splitMember } from "../catalog/names.ts";
import { expandMembers } from "../catalog/patterns.ts";
import type { Connection } from "../db/connection.ts";
import { catalog } from "../db/sql.ts";
import { suggestion, usageError } from "../errors.ts";

const SETTING = "export.omit";

export const WHOLE_TABLE = "*";

/** By a table's oid: the columns to leave out, or `WHOLE_TABLE`. An entry covers the tables that inherit from its own. */
export async function omittedColumns(tx: Connection, entries: readonly string[]): Promise<Map<string, string[]>> {
  const omitted = new Map<string, string[]>();
  for (const entry of await expandMembers(tx, entries, SETTING)) {
    const { table, member } = splitMember(entry, SETTING);
    const oid = await findTable(tx, table, SETTING);
    const [found] = await tx.objects<{ columns: string[]; oids: string[]; root: string | null }>(catalog`
      SELECT ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
             ARRAY(WITH RECURSIVE below (oid) AS (
               SELECT c.oid UNION SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = below.oid) TABLE below) AS oids,
             CASE WHEN relispartition THEN pg_partition_root(c.oid) END AS root
      FROM pg_class c WHERE oid = ${oid}`);
    const { columns = [], oids = [], root } = found ?? {};
    if (root) throw usageError("invalid_config", `${SETTING}: ${table} is a partition. Name its table, ${root}.`);
    if (member !== WHOLE_TABLE && !columns.includes(member))
      throw usageError("unknown_column", `${SETTING}: ${table} has no column ${member}.${suggestion(member, columns)}`);
    for (const each of oids) omitted.set(each, [...(omitted.get(each) ?? []), member]);
  }
  return omitted;
}
