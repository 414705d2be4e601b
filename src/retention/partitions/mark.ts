import pg from "pg";
import { z } from "zod";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";

// Once detached, a partition is a table like any other, and a foreground run has nowhere to store that it was one.
// So its comment says so, from before the DETACH.

const PREFIX = "pg-drain is dropping this partition: ";

const markSchema = z.object({
  policy: z.string(),
  /** The table's own, so that a copy of it is never taken for it. */
  oid: z.string(),
  rootOid: z.string(),
  parentOid: z.string(),
  /** `FOR VALUES …` */
  bound: z.string(),
  /** The comment that it had before. */
  comment: z.string().nullable(),
});
export type Mark = z.infer<typeof markSchema>;

export interface Partition extends Mark {
  readonly sqlName: string;
  readonly parentName: string;
  /** `pending`: a concurrent DETACH has hidden it, and has yet to be finalized. */
  readonly stage: "attached" | "pending" | "detached";
}

/** The table and all its partitions, outer ones first. */
export const family = (table: Table): Table[] => [table, ...table.heirs.flatMap(family)];

export function readMark(comment: string | null): Mark | undefined {
  if (!comment?.startsWith(PREFIX)) return undefined;
  try {
    return markSchema.parse(JSON.parse(comment.slice(PREFIX.length)));
  } catch {
    return undefined;
  }
}

function commentOn({ sqlName }: Partition, text: string | null): Sql {
  return raw(`COMMENT ON TABLE ${sqlName} IS ${text === null ? "NULL" : pg.escapeLiteral(text)}`);
}

export function mark(partition: Partition): Sql {
  return commentOn(partition, PREFIX + JSON.stringify(markSchema.parse(partition)));
}

export function unmark(partition: Partition): Sql {
  return commentOn(partition, partition.comment);
}

/** The partitions that a run of this policy has marked. Anyone can comment on a table, so only the root's owner is believed. */
export async function markedPartitions(
  tx: Connection,
  root: Table,
  policy: string,
  onlyOid?: string,
): Promise<Partition[]> {
  if (root.kind !== "partitioned") return [];
  const rows = await tx.rows<[string, string, string, string | null, string | null]>(sql`
    SELECT c.oid, format('%s.%I', relnamespace::regnamespace, relname), description, inhparent, inhdetachpending
    FROM pg_description JOIN pg_class c ON c.oid = objoid LEFT JOIN pg_inherits ON inhrelid = c.oid
    WHERE classoid = 'pg_class'::regclass AND objsubid = 0 AND starts_with(description, ${PREFIX})
      AND objoid = coalesce(${onlyOid ?? null}::oid, objoid)
      AND relowner = (SELECT relowner FROM pg_class WHERE oid = ${root.oid}) ORDER BY 1`);
  return rows.flatMap(([oid, sqlName, comment, parentOid, isPending]) => {
    const found = readMark(comment);
    const parent = found && family(root).find((table) => table.oid === found.parentOid);
    if (!parent || found.oid !== oid || found.policy !== policy || found.rootOid !== root.oid) return [];
    if (parentOid !== null && parentOid !== parent.oid) return [];
    const stage = parentOid === null ? "detached" : isPending === "t" ? "pending" : "attached";
    return { ...found, sqlName, parentName: parent.sqlName, stage };
  });
}
