import type { Schema } from "../catalog/load.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { outwaitLocks } from "../db/locks.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import type { ErrorCode } from "../error-codes.ts";
import { DrainError } from "../errors.ts";
import type { Wait } from "../throttle/wait.ts";

/** The work that an archive belongs to. */
export interface Owner {
  readonly kind: "drain" | "run";
  readonly id: string;
}

export const PROCESS_LOST = {
  code: "process_lost",
  message: "Its process was killed or cut off before the end. Run the same command again to finish.",
} as const;

/** What a restore has done with an archive's rows, in all its attempts. */
export interface Restored {
  readonly insertedByTable: Record<string, number>;
  readonly updatedByTable: Record<string, number>;
  /** Updated rows that were not put back, because they have gone or been changed since. */
  readonly skippedByTable: Record<string, number>;
  /** Rows that stay in the archive because their parent has gone. */
  readonly missingByTable: Record<string, number>;
  /** Rows that stay there because an earlier row has their key. */
  readonly duplicateByTable: Record<string, number>;
  /** By its name in `hooks`: the rows for which afterDelete was still owed, and is no longer. */
  readonly withdrawnByHook: Record<string, number>;
  /** Those of them for which a call had begun or failed. */
  readonly triedByHook: Record<string, number>;
}

/** The record of a restore. All but the counts is the latest attempt's. */
export interface Restore extends Partial<Restored> {
  readonly status: "running" | "completed" | "incomplete" | "cancelled" | "failed";
  readonly requestedBy: string;
  readonly foreground: { readonly host: string; readonly pid: number };
  readonly startedAt: string;
  readonly finishedAt: string | null;
  /** Those that it had to put back. */
  readonly rows: number;
  readonly waiting: Omit<Wait, "retryInMs"> | null;
  readonly error: { readonly code: ErrorCode; readonly message: string } | null;
}

/** An archive as the commands show it. It holds no value of any row. */
export interface Archive extends Owner {
  readonly archiveId: string;
  /** The parent's table, or the policy. */
  readonly subject: string;
  readonly status: "importing" | "kept" | "restoring" | "restored" | "dropped";
  readonly rows: number;
  readonly bytes: number;
  readonly unarchivedByTable: Record<string, number>;
  /** Triggers or hooks dropped or truncated these, with whatever rows they held. */
  readonly emptiedTables: readonly string[];
  /** The ids of earlier attempts at the same work, whose archives a restore brings with this one. */
  readonly earlier: readonly string[];
  /** The earlier attempts whose rows are in no archive. */
  readonly lacks: readonly string[];
  /** For the archive of a retention run, also one that was imported. */
  readonly policy: string | null;
  /** For an imported one, the work that it was exported from, such as `drain 17`. Its own id has no record. */
  readonly importOf: string | null;
  readonly isFinished: boolean;
  /** null while the work goes on, and once its rows have gone. */
  readonly expiresAt: string | null;
  readonly restore: Restore | null;
}

const OWNERS = raw(`pgdrain.archives a
  LEFT JOIN pgdrain.drains d ON d.id = a.drain_id LEFT JOIN pgdrain.runs r ON r.id = a.run_id`);
const IS_FINISHED =
  raw(`(pgdrain.status_of(coalesce(d.status, r.status), coalesce(d.alive_until, r.alive_until)) IN ('queued', 'running')
  OR d.status = 'paused' AND d.foreground IS NULL) IS NOT TRUE`);
/** Another try at a restore also takes up what the first one left of an earlier archive. */
const EARLIER_STATUS = `CASE WHEN e.status = 'restored' AND a.status <> 'kept'
  AND EXISTS (SELECT FROM pgdrain.archive_rows WHERE archive_id = e.id) THEN 'restoring' ELSE e.status END FROM pgdrain.archives e`;
/** The attempts that the work has superseded, or would have if it had completed. Each has changed rows. */
const EARLIER = raw(`
  SELECT o.id, (SELECT ${EARLIER_STATUS} WHERE drain_id = o.id) AS status FROM (
    SELECT id, deleted_by_table, updated_by_table FROM pgdrain.drains WHERE superseded_by = d.id UNION ALL
    SELECT id, deleted_by_table, updated_by_table FROM pgdrain.drains
    WHERE d.status <> 'completed' AND status IN ('running', 'paused', 'cancelled', 'failed') AND id < d.id
      AND superseded_by IS NOT DISTINCT FROM d.superseded_by AND parent_table = d.parent_table
      AND (parent_key = d.parent_key OR bulk IS NOT NULL AND foreground IS NOT NULL AND request = d.request)) o
  WHERE deleted_by_table <> '{}' OR updated_by_table <> '{}' UNION ALL
  SELECT o.id, (SELECT ${EARLIER_STATUS} WHERE run_id = o.id) FROM pgdrain.runs o
  WHERE policy = r.policy AND superseded_by = r.id AND batches > 0`);
/** As a Date is written in JSON. */
const inJson = (time: Sql): Sql => sql`to_char((${time}) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')`;
const STARTED_AT = raw("(a.restore ->> 'startedAt')::timestamptz");
/** As for a drain or a run. 0.2 stored neither a status nor an end, and gave up the lease of a restore that failed. */
export const RESTORE_STATUS = raw(`pgdrain.status_of(
  coalesce(a.restore ->> 'status', CASE a.status WHEN 'restored' THEN 'completed' ELSE 'running' END), coalesce(a.alive_until, '-infinity'))`);
const RESTORE_END = sql`coalesce((a.restore ->> 'finishedAt')::timestamptz, greatest(a.written_at, ${STARTED_AT}))`;
const RESTORE = sql`(
  SELECT a.restore || jsonb_build_object('status', standing, 'startedAt', ${inJson(STARTED_AT)},
    'finishedAt', CASE WHEN standing <> 'running' THEN ${inJson(RESTORE_END)} END,
    'waiting', CASE standing WHEN 'running' THEN a.waiting END,
    'error', coalesce(nullif(a.restore -> 'error', 'null'), CASE standing WHEN 'failed' THEN '${raw(JSON.stringify(PROCESS_LOST))}'::jsonb END))
  FROM ${RESTORE_STATUS} standing)`;
const HAS_ROWS = raw("EXISTS (SELECT FROM pgdrain.archive_rows WHERE archive_id = a.id)");
/** A restore of the work that superseded this needs both archives. */
const LATER_EXPIRY = raw(`(
  SELECT greatest(later.written_at, (SELECT finished_at FROM pgdrain.drains WHERE id = later.drain_id),
                  (SELECT finished_at FROM pgdrain.runs WHERE id = later.run_id)) + later.keep
  FROM pgdrain.archives later
  WHERE (later.drain_id = d.superseded_by OR later.run_id = r.superseded_by) AND later.status IN ('kept', 'restoring'))`);
/** Between two calls of `drain()` the work can be restored, but has not ended. An import that is silent was killed. */
const EXPIRY = sql`CASE WHEN a.status = 'importing' THEN a.written_at + interval '1 hour'
  WHEN (${IS_FINISHED}) AND d.status IS DISTINCT FROM 'paused'
    AND (a.status IN ('kept', 'restoring') OR a.status = 'restored' AND ${HAS_ROWS})
  THEN greatest(greatest(a.written_at, d.finished_at, r.finished_at) + a.keep, ${LATER_EXPIRY}) END`;
const IS_TO_ERASE = sql`(${EXPIRY} < now() AND ${RESTORE_STATUS} <> 'running') OR (a.status = 'dropped' AND ${HAS_ROWS})`;
const RECORDS_A_BATCH = 32;

/** For a check that reads a whole archive, or a table without an index, in one statement. */
export const WHOLE_READ_LIMITS = { ...LONG_READ_LIMITS, statementMs: 3_600_000 };

/** Reads whole archives or tables on one snapshot, so that no row can move out of sight, for however long that takes. */
export function readWhole<Result>(db: Database, work: (tx: Connection) => Promise<Result>): Promise<Result> {
  const withScans = async (tx: Connection): Promise<Result> => {
    tx.set("enable_seqscan", "on");
    const result = await work(tx);
    // A foreign table may report its failure only when the next statement closes its scan.
    await tx.rows(sql`SELECT`);
    return result;
  };
  return outwaitLocks(() => db.read(withScans, undefined, WHOLE_READ_LIMITS));
}

/** How long to keep the rows of this table's drains. A partition's name for the same rows does not get around it. */
export function configuredArchive(schema: Schema): number | undefined {
  const times = schema.parents.flatMap(({ settings }) => settings.archive ?? []);
  return times.length > 0 ? Math.max(...times) : undefined;
}

/** Gives the id of the work's archive, which `keepMs` creates. Work that has one keeps it, whatever the setting is by now. */
export function openArchive(
  db: Database,
  { kind, id }: Owner,
  keepMs: number | undefined,
): Promise<string | undefined> {
  const column = raw(`${kind}_id`);
  return db.withConnection(async (connection) => {
    if (keepMs)
      connection.queue(sql`
        INSERT INTO pgdrain.archives (${column}, keep) VALUES (${id}, ${keepMs}::float8 * interval '1 millisecond')
        ON CONFLICT DO NOTHING`);
    return connection.value(sql`SELECT id FROM pgdrain.archives WHERE ${column} = ${id}`);
  });
}

const OWNER = raw(
  "CASE WHEN a.run_id IS NULL THEN 'drain' ELSE 'run' END AS kind, coalesce(a.drain_id, a.run_id)::text AS id",
);

/** By archive id, oldest first. It needs no grant on the work's records. */
export async function ownersOf(tx: Connection, ids: Iterable<string>): Promise<Map<string, Owner>> {
  const rows = await tx.rows<[string, Owner["kind"], string]>(sql`
    SELECT a.id, ${OWNER} FROM pgdrain.archives a WHERE a.id = ANY (${[...ids]}::int8[]) ORDER BY 1`);
  return new Map(rows.map(([archiveId, kind, id]) => [archiveId, { kind, id }]));
}

export function archivesWhere(where: Sql): Sql {
  return sql`
      SELECT ${OWNER}, a.id::text AS "archiveId", coalesce(d.parent_table, r.policy, a.imported ->> 'subject', '') AS subject, a.status, size.*,
             a.unarchived_by_table AS "unarchivedByTable", ${IS_FINISHED} AS "isFinished", ${inJson(EXPIRY)} AS "expiresAt",
             a.emptied_tables AS "emptiedTables", attempts.*, coalesce(r.policy, a.imported ->> 'policy') AS policy,
             a.imported ->> 'of' AS "importOf", ${RESTORE} AS restore
      FROM ${OWNERS}, LATERAL (
        SELECT coalesce(jsonb_agg(id::text ORDER BY id DESC) FILTER (WHERE status IN ('kept', 'restoring')), '[]') AS earlier,
               coalesce(jsonb_agg(id::text ORDER BY id DESC) FILTER (WHERE coalesce(status, 'dropped') = 'dropped'), a.imported -> 'lacks', '[]') AS lacks
        FROM (${EARLIER}) every) attempts, LATERAL (
        SELECT coalesce(sum(row_count), 0) AS rows, coalesce(sum(bytes), 0) AS bytes
        FROM pgdrain.archive_rows WHERE archive_id = a.id) size
      WHERE ${where} ORDER BY a.id DESC`;
}

/** A query for the work's `Archive`, if it has one. */
export function archiveOf({ kind, id }: Owner): Sql {
  return archivesWhere(sql`${raw(`a.${kind}_id`)} = ${id}`);
}

/** Those that hold rows or still may, newest first. */
export function listArchives(db: Database): Promise<Archive[]> {
  return db.readAtLength((tx) => tx.objects(archivesWhere(raw("a.status IN ('kept', 'restoring') OR size.rows > 0"))));
}

export async function findArchive(db: Database, owner: Owner): Promise<Archive | undefined> {
  return (await db.readAtLength((tx) => tx.objects<Archive>(archiveOf(owner))))[0];
}

export async function requireArchive(db: Database, owner: Owner): Promise<Archive> {
  const archive = await findArchive(db, owner);
  if (archive) return archive;
  const problem = `There is no archive of ${owner.kind} ${owner.id}.`;
  throw new DrainError("refused", "no_archive", `${problem} See pg-drain archive list.`);
}

/** Such as `drain 2 and drain 1`. */
export function nameOf(owners: readonly Owner[]): string {
  return owners.map(({ kind, id }) => `${kind} ${id}`).join(" and ");
}

/** As a command names them. */
export function asArguments(owners: readonly Owner[]): string {
  return owners.map(({ kind, id }) => (kind === "run" ? `--run ${id}` : id)).join(" ");
}

/** It is closed first, so that nothing restores half of it. `rest` comes between two batches, and says whether to go on. */
export async function dropArchive(db: Database, id: string, rest = async (): Promise<boolean> => true): Promise<void> {
  const run = (statement: Sql): Promise<string[][]> => db.withConnection((connection) => connection.rows(statement));
  await run(sql`UPDATE pgdrain.archives SET status = 'dropped' WHERE id = ${id} AND status <> 'restored'`);
  const some = sql`SELECT id FROM pgdrain.archive_rows WHERE archive_id = ${id} LIMIT ${RECORDS_A_BATCH}`;
  const dropSome = sql`DELETE FROM pgdrain.archive_rows WHERE id = ANY (ARRAY(${some})) RETURNING 1`;
  while ((await run(dropSome)).length > 0 && (await rest()));
}

/** When the oldest archive that workers have yet to erase expired, in seconds since 1970. 0 with none. */
export async function oldestExpiredAt(db: Database): Promise<number> {
  const earliest = raw("a.written_at + a.keep");
  const rows = await db.withConnection((connection) =>
    connection.rows(sql`
      SELECT coalesce(extract(epoch FROM min(coalesce(${EXPIRY}, ${earliest}))), 0) FROM ${OWNERS}
      WHERE ${earliest} < now() AND (${IS_TO_ERASE})`),
  );
  return Number(rows[0]?.[0]);
}

/** Drops what has expired, finishes any drop that was cut short, and forgets the empty archives of pruned records. */
export async function pruneArchives(db: Database, rest: () => Promise<boolean>): Promise<void> {
  const due = await db.withConnection((connection) => {
    connection.queue(sql`
      DELETE FROM pgdrain.archives WHERE id IN (
        SELECT a.id FROM ${OWNERS} WHERE coalesce(d.id, r.id) IS NULL AND a.status IN ('restored', 'dropped') AND NOT ${HAS_ROWS})`);
    return connection.rows(sql`
      SELECT a.id FROM ${OWNERS} WHERE ${IS_TO_ERASE} ORDER BY a.id`);
  });
  for (const [id = ""] of due) if (await rest()) await dropArchive(db, id, rest);
}
