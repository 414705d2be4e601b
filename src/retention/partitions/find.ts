import { deleteTriggers, descendants, wholeTable } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { Policy } from "../../config/schema.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, raw, sql } from "../../db/sql.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import { detachedPartitions } from "../../preflight/detached.ts";
import type { Resolved } from "../policy.ts";

/** A partition of a table that is partitioned by range of the policy's column. */
export interface Partition {
  readonly oid: string;
  readonly sqlName: string;
  readonly parent: Table;
  /** `FOR VALUES …`, where the catalog may no longer have it. */
  readonly bound?: string;
  /** Absent for one that pg-drain 0.2 has detached, whose rows no query on its parent sees. */
  readonly table?: Table;
}

interface Needs {
  readonly oid: string;
  readonly bound: string | null;
  readonly isOurs: boolean;
  readonly publication: string | null;
  readonly slot: string | null;
  readonly dependent: string | null;
  readonly pending: string | null;
}

/** `obstacle` says why its rows must be deleted one by one. */
type Examined = Partition & { readonly obstacle: string | undefined };

/** Only pgoutput goes by publications: any other plugin decodes every table. A temporary slot keeps nothing in step. */
const SLOT = raw(`
  SELECT min(slot_name::text) FROM pg_replication_slots WHERE database = current_database() AND NOT temporary
    AND (plugin <> 'pgoutput' OR NOT EXISTS (SELECT FROM pg_publication))`);

/** Those of `partitions` that are ranges of the policy's column, in the same order. */
export async function examine(tx: Connection, resolved: Resolved, partitions: Partition[]): Promise<Examined[]> {
  const { source, time } = resolved.expiry;
  if (partitions.length === 0 || !time?.column) return [];
  const [oids, parents] = [partitions.map(({ oid }) => oid), partitions.map(({ parent }) => parent.oid)];
  tx.set("enable_seqscan", "on");
  const records = await tx.objects<Needs>(catalog`
    WITH published AS MATERIALIZED (
      SELECT pubname, c.oid FROM pg_publication JOIN pg_publication_tables USING (pubname)
      JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename WHERE pubdelete)
    SELECT c.oid, pg_get_expr(c.relpartbound, 0) AS bound, (${SLOT}) AS slot,
           pg_has_role(c.relowner, 'USAGE') AND c.relowner = ALL (
             SELECT relowner FROM pg_class WHERE oid IN (parent, ${source.table.oid})) AS "isOurs",
           (SELECT min(pubname::text) FROM published
            WHERE oid = ANY (tree) OR oid IN (SELECT pg_partition_ancestors(parent))) AS publication,
           (SELECT min(pg_describe_object(classid, objid, 0)) FROM pg_depend d
            WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (tree) AND deptype = 'n' AND NOT EXISTS (
              SELECT FROM pg_depend own WHERE (own.classid, own.objid) = (d.classid, d.objid)
                AND own.refobjid = ANY (tree) AND own.deptype IN ('a', 'i'))) AS dependent,
           (SELECT min(inhrelid::regclass::text) FROM pg_inherits WHERE inhdetachpending AND inhparent = ANY (tree)) AS pending
    FROM unnest(${oids}::oid[], ${parents}::oid[]) given (child, parent) JOIN pg_class c ON c.oid = child
    JOIN pg_partitioned_table ON partrelid = parent AND partstrat = 'r' AND partnatts = 1 AND partdefid <> c.oid
    JOIN pg_attribute ON attrelid = parent AND attnum = partattrs[0] AND attname = ${time.column.name},
    LATERAL (SELECT ARRAY(WITH RECURSIVE below (oid) AS (
      SELECT c.oid UNION SELECT i.inhrelid FROM below JOIN pg_inherits i ON i.inhparent = below.oid) TABLE below)) whole (tree)`);
  const byOid = new Map(records.map((record) => [record.oid, record]));
  return partitions.flatMap((partition) => {
    const needs = byOid.get(partition.oid);
    if (!needs) return [];
    return { ...partition, bound: needs.bound ?? partition.bound, obstacle: obstacleTo(resolved, partition, needs) };
  });
}

function obstacleTo({ schema: { graph }, expiry }: Resolved, partition: Partition, needs: Needs): string | undefined {
  // What needs the rows of a table needs those that have been detached from it.
  const table = partition.table ?? partition.parent;
  const { physicalTables } = wholeTable(table);
  const involved = [...table.partitionOf, ...descendants(table)];
  return [
    expiry.where !== undefined && "the policy has a where",
    expiry.newest && "the policy has keepNewest",
    expiry.isArchived && "the policy's archive needs its rows",
    ...physicalTables
      .flatMap((each) => graph.foreignKeysTo(each))
      .map(({ label, origin }) =>
        origin === "hold" ? "protect may keep some of its rows" : `${label} points at its rows`,
      ),
    physicalTables.some((each) => graph.hooksOn(each).length > 0) && "a hook needs its rows",
    ...deleteTriggers(involved).map(({ sqlName }) => `DELETE trigger ${sqlName} needs its rows`),
    involved.some(({ rules }) => rules.some(({ event }) => event === "DELETE")) && "a rule needs its rows",
    needs.publication && `publication ${needs.publication} needs its rows`,
    needs.slot && `replication slot ${needs.slot} needs its rows`,
    physicalTables.some(({ kind }) => kind === "foreign") && "it is a foreign table",
    needs.dependent && `${needs.dependent} depends on it`,
    needs.pending && `${needs.pending} is half detached from it`,
    !needs.isOurs && "this role does not own it together with its table",
  ].find((reason) => typeof reason === "string");
}

/** Outer partitions come before their own, and those that are detached come last. */
async function timeRanges(tx: Connection, resolved: Resolved): Promise<Examined[]> {
  const root = resolved.expiry.source.table;
  if (root.kind !== "partitioned") return [];
  const tables = descendants(root);
  const attached = tables
    .slice(1)
    .map((table) => ({ oid: table.oid, sqlName: table.sqlName, parent: table.partitionOf[0] as Table, table }));
  const detached = (await detachedPartitions(tx, resolved.schema.graph)).flatMap(
    ({ oid, sqlName, parent, mark, isCertain }) =>
      isCertain && mark?.oid === oid && tables.includes(parent) ? { oid, sqlName, parent, bound: mark.bound } : [],
  );
  return examine(tx, resolved, [...attached, ...detached]);
}

/** Each partition whose whole range has expired, oldest first. */
export async function partitionsToDrop(
  tx: Connection,
  resolved: Resolved,
  { cutoff }: { cutoff: string },
): Promise<Partition[]> {
  const { time } = resolved.expiry;
  const ranges = (await timeRanges(tx, resolved)).filter(({ obstacle }) => !obstacle);
  if (!time || ranges.length === 0) return [];
  const upper = sql`nullif(btrim(substring(bound FROM ' TO [(](.*)[)]$'), ''''), 'MAXVALUE')::${raw(time.type)}`;
  const positions = await tx.rows(sql`
    SELECT n - 1 FROM unnest(${ranges.map(({ bound }) => bound)}::text[]) WITH ORDINALITY bounds (bound, n)
    WHERE ${upper} > ${time.first} AND ${upper} <= ${time.valueAt(cutoff)} ORDER BY ${upper}, n`);
  const expired = positions.map(([position]) => ranges[Number(position)] as Partition);
  const tables = new Set(expired.map(({ table }) => table));
  return expired.filter(({ table }) => !table?.partitionOf.some((above) => tables.has(above)));
}

/** Where `dropPartitions` is set and cannot apply. */
export async function partitionFindings(tx: Connection, resolved: Resolved, policy: Policy): Promise<Finding[]> {
  if (!policy.dropPartitions) return [];
  const { source, setting } = resolved.expiry;
  const notDropped = (cause: string): Finding => finding("partition_not_dropped", { setting, cause });
  const ranges = await timeRanges(tx, resolved);
  if (ranges.length === 0)
    return [notDropped(`${source.table.label} is not partitioned by range of the policy's column alone`)];
  const byObstacle = Map.groupBy(ranges, ({ obstacle }) => obstacle);
  return [...byObstacle].flatMap(([obstacle, [first, ...others]]) => {
    const more = others.length > 0 ? ` and ${others.length} more` : "";
    return obstacle ? notDropped(`${first?.sqlName}${more} must stay, since ${obstacle}`) : [];
  });
}

export async function suggestDropping(tx: Connection, resolved: Resolved, policy: Policy): Promise<Finding[]> {
  if (policy.dropPartitions !== undefined || (await timeRanges(tx, resolved)).every(({ obstacle }) => obstacle))
    return [];
  const { source, setting } = resolved.expiry;
  return [finding("could_drop_partitions", { setting, table: source.table.label })];
}
