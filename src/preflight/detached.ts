import pg from "pg";
import { z } from "zod";
import type { Graph } from "../catalog/graph.ts";
import { descendants } from "../catalog/tables.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { catalog } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";

// pg-drain 0.2 detached a partition before it dropped it, and could stop in between. It said so in the table's comment.

const PREFIX = "pg-drain is dropping this partition: ";

const markSchema = z.object({
  oid: z.string(),
  parentOid: z.string(),
  /** `FOR VALUES …` */
  bound: z.string(),
  /** The comment that it had before. */
  comment: z.string().nullable(),
});
type Mark = z.infer<typeof markSchema>;

function readMark(comment: string | null): Mark | undefined {
  try {
    return comment?.startsWith(PREFIX) ? markSchema.parse(JSON.parse(comment.slice(PREFIX.length))) : undefined;
  } catch {
    return undefined;
  }
}

interface Candidate {
  readonly oid: string;
  readonly sqlName: string;
  readonly parentOid: string;
  readonly comment: string | null;
  /** A concurrent DETACH has hidden it from queries and from cascades, and has yet to be finalized. */
  readonly isPending: boolean;
  readonly columns: readonly string[];
  /** Those that it has from the parent. */
  readonly foreignKeys: readonly string[];
}

export interface DetachedPartition extends Candidate {
  readonly parent: Table;
  /** Absent where somebody else is detaching it. */
  readonly mark: Mark | undefined;
  /** False after a dump and restore, which gives new oids. Only its columns then say whose it was, and it may be a copy. */
  readonly isCertain: boolean;
}

/** Those that pg-drain 0.2 has detached from the graph's tables, and any whose DETACH is pending. */
export async function detachedPartitions(tx: Connection, graph: Graph): Promise<DetachedPartition[]> {
  const tops = [...graph.tables].filter(({ kind, partitionOf }) => kind === "partitioned" && partitionOf.length === 0);
  const partitioned = tops.flatMap(descendants).filter(({ kind }) => kind === "partitioned");
  if (partitioned.length === 0) return [];
  // Anyone can comment on a table, so only the parent's owner is believed.
  const candidates = await tx.objects<Candidate>(catalog`
    SELECT c.oid, format('%s.%I', c.relnamespace::regnamespace, c.relname) AS "sqlName", parent.oid AS "parentOid",
           CASE WHEN c.relowner = parent.relowner THEN obj_description(c.oid, 'pg_class') END AS comment,
           c.relispartition AS "isPending",
           ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
           ARRAY(SELECT quote_ident(conname) FROM pg_constraint own
                 WHERE conrelid = c.oid AND contype = 'f' AND pg_get_constraintdef(own.oid) IN (
                   SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = parent.oid)) AS "foreignKeys"
    FROM (SELECT inhrelid, inhparent FROM pg_inherits WHERE inhdetachpending
          UNION ALL SELECT objoid, NULL FROM pg_description
          WHERE classoid = 'pg_class'::regclass AND objsubid = 0 AND starts_with(description, ${PREFIX})) away
    JOIN pg_class c ON c.oid = inhrelid AND c.relispartition = (inhparent IS NOT NULL)
    JOIN pg_class parent ON parent.oid = coalesce(inhparent, parent.oid)
    WHERE parent.oid = ANY (${partitioned.map(({ oid }) => oid)}::oid[]) ORDER BY 2, 3`);
  const all = candidates.map((candidate): DetachedPartition => {
    const parent = partitioned.find(({ oid }) => oid === candidate.parentOid) as Table;
    const mark = readMark(candidate.comment);
    const isCertain = candidate.isPending || (mark?.oid === candidate.oid && mark.parentOid === parent.oid);
    return { ...candidate, parent, mark, isCertain };
  });
  const placed = new Set(all.filter(({ isCertain }) => isCertain).map(({ oid }) => oid));
  return all.filter((each) => each.isCertain || (each.mark && !placed.has(each.oid) && hasParentsColumns(each)));
}

/** The parent may have gained or lost some since. */
function hasParentsColumns({ columns, parent }: DetachedPartition): boolean {
  const [own, parents] = [new Set(columns), new Set(parent.columns.map(({ name }) => name))];
  return own.isSubsetOf(parents) || own.isSupersetOf(parents);
}

export async function detachedFindings(tx: Connection, graph: Graph): Promise<Finding[]> {
  return (await detachedPartitions(tx, graph)).flatMap((partition) => {
    const { sqlName, parent, mark, isPending, isCertain } = partition;
    const facts = { table: sqlName, parent: parent.sqlName, isPending, isCertain };
    const attach = mark && attachStatements(partition, mark);
    if (hidesRows(graph, partition)) return finding("partition_hides_rows", { ...facts, attach });
    return attach ? finding("partition_detached", { ...facts, attach }) : [];
  });
}

/** Once it is fully detached the server's foreign keys hold for it again. What the configuration says of its table does not. */
function hidesRows(graph: Graph, { parent, isPending }: DetachedPartition): boolean {
  return graph.foreignKeys.some(
    ({ child, origin }) =>
      [parent, ...parent.partitionOf].includes(child.table) &&
      (isPending || origin !== "server" || child.physicalTables.some((each) => graph.hooksOn(each).length > 0)),
  );
}

/** No cascade reaches a pending partition, so it may hold orphans. ATTACH checks only a foreign key that it has to add. */
function attachStatements({ sqlName, parent, isPending, foreignKeys }: DetachedPartition, mark: Mark): string[] {
  return [
    ...(isPending ? [`ALTER TABLE ${parent.sqlName} DETACH PARTITION ${sqlName} FINALIZE`] : []),
    ...foreignKeys.map((name) => `ALTER TABLE ${sqlName} DROP CONSTRAINT ${name}`),
    `ALTER TABLE ${parent.sqlName} ATTACH PARTITION ${sqlName} ${mark.bound}`,
    `COMMENT ON TABLE ${sqlName} IS ${mark.comment === null ? "NULL" : pg.escapeLiteral(mark.comment)}`,
  ];
}
