import { deleteTriggers, wholeTable } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { Policy } from "../../config/schema.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import { isCandidate, type Resolved } from "../policy.ts";
import { family, markedPartitions, type Partition, readMark } from "./mark.ts";

/** A partition of a table that is partitioned by range of the policy's column. */
interface TimeRange {
  readonly table: Table;
  readonly parent: Table;
  readonly bound: string;
  readonly comment: string | null;
  /** Where its range ends, as text; null for MAXVALUE. */
  readonly upper: string | null;
  /** Why its rows must be deleted one by one. */
  readonly obstacle: string | undefined;
}

interface RangeRecord extends Pick<TimeRange, "bound" | "comment" | "upper"> {
  readonly oid: string;
  readonly isOurs: boolean;
  readonly publication: string | null;
  readonly dependent: string | null;
}

/** Outer partitions come before their own. */
async function timeRanges(tx: Connection, resolved: Resolved, among?: Table[]): Promise<TimeRange[]> {
  const { source, time } = resolved.expiry;
  if (source.table.kind !== "partitioned" || !time?.column) return [];
  const tables = among ?? family(source.table).slice(1);
  tx.set("enable_seqscan", "on");
  const records = await tx.objects<RangeRecord>(sql`
    WITH published AS MATERIALIZED (
      SELECT pubname, c.oid FROM pg_publication JOIN pg_publication_tables USING (pubname)
      JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename WHERE pubdelete)
    SELECT c.oid, bound, obj_description(c.oid, 'pg_class') AS comment,
           nullif(btrim(substring(bound FROM ' TO [(](.*)[)]$'), ''''), 'MAXVALUE') AS upper,
           pg_has_role(c.relowner, 'USAGE') AND c.relowner = ALL (
             SELECT relowner FROM pg_class WHERE oid IN (inhparent, ${source.table.oid})) AS "isOurs",
           (SELECT min(pubname::text) FROM published
            WHERE oid = ANY (tree) OR oid IN (SELECT pg_partition_ancestors(c.oid))) AS publication,
           (SELECT min(pg_describe_object(classid, objid, 0)) FROM pg_depend d
            WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (tree) AND deptype = 'n' AND NOT EXISTS (
              SELECT FROM pg_depend own WHERE (own.classid, own.objid) = (d.classid, d.objid)
                AND own.refobjid = ANY (tree) AND own.deptype IN ('a', 'i'))) AS dependent
    FROM pg_class c JOIN pg_inherits ON inhrelid = c.oid AND NOT inhdetachpending
    JOIN pg_partitioned_table ON partrelid = inhparent AND partstrat = 'r' AND partnatts = 1 AND partdefid <> c.oid
    JOIN pg_attribute ON attrelid = inhparent AND attnum = partattrs[0] AND attname = ${time.column.name},
    pg_get_expr(c.relpartbound, 0) bound,
    LATERAL (SELECT ARRAY(WITH RECURSIVE below (oid) AS (
      SELECT c.oid UNION SELECT i.inhrelid FROM below JOIN pg_inherits i ON i.inhparent = below.oid) TABLE below)) whole (tree)
    WHERE c.oid = ANY (${tables.map(({ oid }) => oid)}::oid[])`);
  const byOid = new Map(records.map((record) => [record.oid, record]));
  return tables.flatMap((table) => {
    const record = byOid.get(table.oid);
    if (!record) return [];
    return { ...record, table, parent: table.partitionOf[0] as Table, obstacle: obstacleTo(resolved, table, record) };
  });
}

function obstacleTo({ schema: { graph }, expiry }: Resolved, table: Table, record: RangeRecord): string | undefined {
  const { physicalTables } = wholeTable(table);
  const involved = [...table.partitionOf, ...family(table)];
  return [
    expiry.where !== undefined && "the policy has a where",
    expiry.newest && "the policy has keepNewest",
    expiry.isArchived && "the policy's archive needs its rows",
    ...physicalTables.flatMap((each) => graph.foreignKeysTo(each)).map(({ label }) => `${label} points at its rows`),
    physicalTables.some((each) => graph.hooksOn(each).length > 0) && "a hook needs its rows",
    ...deleteTriggers(involved).map(({ sqlName }) => `DELETE trigger ${sqlName} needs its rows`),
    involved.some(({ rules }) => rules.some(({ event }) => event === "DELETE")) && "a rule needs its rows",
    record.publication && `publication ${record.publication} needs its rows`,
    physicalTables.some(({ kind }) => kind === "foreign") && "it is a foreign table",
    record.dependent && `${record.dependent} depends on it`,
    !record.isOurs && "this role does not own it together with its table",
  ].find((reason) => typeof reason === "string");
}

/** What a run has to drop: first what an earlier one has left, then each partition whose whole range has expired. */
export async function partitionsToDrop(
  tx: Connection,
  resolved: Resolved,
  { policy, cutoff }: { policy: string; cutoff: string },
): Promise<Partition[]> {
  const { source, time } = resolved.expiry;
  const left = (await markedPartitions(tx, source.table, policy)).filter(({ stage }) => stage !== "attached");
  const ranges = (await timeRanges(tx, resolved)).filter(({ obstacle }) => !obstacle);
  if (!time || ranges.length === 0) return left;
  const upper = sql`upper::${raw(time.type)}`;
  const positions = await tx.rows(sql`
    SELECT n - 1 FROM unnest(${ranges.map((range) => range.upper)}::text[]) WITH ORDINALITY bounds (upper, n)
    WHERE ${upper} > ${time.first} AND ${upper} <= ${time.valueAt(cutoff)} ORDER BY ${upper}, n`);
  const expired = positions.map(([position]) => ranges[Number(position)] as TimeRange);
  const tables = new Set(expired.map(({ table }) => table));
  const outermost = expired.filter(({ table }) => !table.partitionOf.some((above) => tables.has(above)));
  const attached = outermost.map(({ table: { oid, sqlName }, parent, bound, comment }): Partition => {
    const names = { oid, sqlName, rootOid: source.table.oid, parentOid: parent.oid, parentName: parent.sqlName };
    return { ...names, policy, bound, comment: ownComment(comment), stage: "attached" };
  });
  return [...left, ...attached];
}

const ownComment = (comment: string | null): string | null => (readMark(comment) ?? { comment }).comment;

/** One of `partitionsToDrop` as it is now, unless something has come to need it. Its bound is the caller's to check. */
export async function stillToDrop(
  tx: Connection,
  resolved: Resolved,
  partition: Partition,
): Promise<Partition | undefined> {
  const table = resolved.schema.graph.table(partition.oid);
  const [range] = table && partition.stage === "attached" ? await timeRanges(tx, resolved, [table]) : [];
  return range && !range.obstacle ? { ...partition, comment: ownComment(range.comment) } : undefined;
}

/** A range that has expired can hold rows that never do: a time of 0, or a UUID of another version. */
export function timelessQuery({ expiry }: Resolved, { sqlName }: Partition): Sql {
  return sql`SELECT 1 FROM ${raw(sqlName)} WHERE NOT (${expiry.time?.isSet}) LIMIT 1`;
}

/** undefined unless every one of them has expired. */
export async function countIfExpired(
  tx: Connection,
  { expiry }: Resolved,
  { sqlName }: Partition,
  cutoff: string,
): Promise<number | undefined> {
  tx.set("enable_seqscan", "on");
  const [[rows, expired] = []] = await tx.rows(sql`
    SELECT count(*), count(*) FILTER (WHERE ${isCandidate(expiry, cutoff)}) FROM ${raw(sqlName)} AS ${raw(expiry.source.table.alias)}`);
  return rows === expired && !(expiry.newest && rows !== "0") ? Number(rows) : undefined;
}

/** Where `dropPartitions` is set and cannot apply, and what a run has left behind that none will drop. */
export async function partitionFindings(
  tx: Connection,
  resolved: Resolved,
  name: string,
  { dropPartitions }: Policy,
): Promise<Finding[]> {
  const { source, setting } = resolved.expiry;
  if (!dropPartitions) {
    const left = (await markedPartitions(tx, source.table, name)).filter(({ stage }) => stage !== "attached");
    return left.map(({ sqlName }) => finding("partition_detached", { setting, table: sqlName }));
  }
  const notDropped = (cause: string): Finding => finding("partition_not_dropped", { setting, cause });
  const ranges = await timeRanges(tx, resolved);
  if (ranges.length === 0)
    return [notDropped(`${source.table.label} is not partitioned by range of the policy's column alone`)];
  const byObstacle = Map.groupBy(ranges, ({ obstacle }) => obstacle);
  return [...byObstacle].flatMap(([obstacle, [first, ...others]]) => {
    const more = others.length > 0 ? ` and ${others.length} more` : "";
    return obstacle ? notDropped(`${first?.table.sqlName}${more} must stay, since ${obstacle}`) : [];
  });
}

export async function suggestDropping(tx: Connection, resolved: Resolved, policy: Policy): Promise<Finding[]> {
  if (policy.dropPartitions !== undefined || (await timeRanges(tx, resolved)).every(({ obstacle }) => obstacle))
    return [];
  const { source, setting } = resolved.expiry;
  return [finding("could_drop_partitions", { setting, table: source.table.label })];
}
