import type { Schema } from "../catalog/load.ts";
import { overlaps, wholeTable } from "../catalog/tables.ts";
import type { Config } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import { DrainError } from "../errors.ts";
import type { Wait } from "../throttle/wait.ts";
import type { Restored } from "./replay.ts";

/** The work that an archive belongs to. */
export interface Owner {
  readonly kind: "drain" | "run";
  readonly id: string;
}

export const PROCESS_LOST = {
  code: "process_lost",
  message: "Its process was killed or cut off before the end. Run the same command again to finish.",
};

/** The record of a restore. The counts by table include earlier attempts, and the rest is the latest one's. */
export interface Restore extends Partial<Restored> {
  readonly status: "running" | "completed" | "failed";
  readonly requestedBy: string;
  readonly foreground: { readonly host: string; readonly pid: number };
  readonly startedAt: string;
  readonly finishedAt: string | null;
  /** Those that it had to put back. */
  readonly rows: number;
  readonly waiting: Omit<Wait, "retryInMs"> | null;
  readonly error: { readonly code: string; readonly message: string } | null;
}

/** An archive as the commands show it. It holds no value of any row. */
export interface Archive extends Owner {
  readonly archiveId: string;
  /** The parent's table, or the policy. */
  readonly subject: string;
  readonly status: "kept" | "restoring" | "restored" | "dropped";
  readonly rows: number;
  readonly bytes: number;
  readonly unarchivedByTable: Record<string, number>;
  readonly isFinished: boolean;
  /** null while the work goes on, and once its rows have gone. */
  readonly expiresAt: string | null;
  readonly restore: Restore | null;
}

const OWNERS = raw(`pgdrain.archives a
  LEFT JOIN pgdrain.drains d ON d.id = a.drain_id LEFT JOIN pgdrain.runs r ON r.id = a.run_id`);
const IS_FINISHED = raw(`(coalesce(d.finished_at, r.finished_at) IS NOT NULL OR coalesce(d.id, r.id) IS NULL)
  AND (coalesce(d.status, r.status) = 'running' AND coalesce(d.alive_until, r.alive_until) > statement_timestamp()) IS NOT TRUE`);
/** As a Date is written in JSON. */
const inJson = (time: Sql): Sql => sql`to_char((${time}) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')`;
const STARTED_AT = raw("(a.restore ->> 'startedAt')::timestamptz");
const RESTORE = sql`a.restore || jsonb_build_object('startedAt', ${inJson(STARTED_AT)}) || CASE
  WHEN a.status = 'restored' THEN jsonb_build_object('status', 'completed', 'finishedAt', ${inJson(raw("a.written_at"))}, 'waiting', NULL, 'error', NULL)
  WHEN a.alive_until > statement_timestamp() THEN jsonb_build_object('status', 'running', 'finishedAt', NULL, 'waiting', a.waiting)
  ELSE jsonb_build_object('status', 'failed', 'finishedAt', ${inJson(sql`greatest(a.written_at, ${STARTED_AT})`)},
    'waiting', NULL, 'error', coalesce(nullif(a.restore -> 'error', 'null'), '${raw(JSON.stringify(PROCESS_LOST))}')) END`;
const HAS_ROWS = raw("EXISTS (SELECT FROM pgdrain.archive_rows WHERE archive_id = a.id)");
/** Between two calls of `drain()` the work can be restored, but has not ended. */
const EXPIRY = sql`CASE WHEN (${IS_FINISHED}) AND d.status IS DISTINCT FROM 'paused'
  AND (a.status IN ('kept', 'restoring') OR a.status = 'restored' AND ${HAS_ROWS})
  THEN greatest(a.written_at, d.finished_at, r.finished_at) + a.keep END`;
const RECORDS_A_BATCH = 32;

/** For a check that reads a whole archive, or a table without an index, in one statement. */
export const WHOLE_READ_LIMITS = { ...LONG_READ_LIMITS, statementMs: 3_600_000 };

export function inTransaction<Result>(db: Database, work: (tx: Connection) => Promise<Result>): Promise<Result> {
  return db.withConnection(async (tx) => {
    tx.begin("READ COMMITTED", { ...LONG_READ_LIMITS, lockMs: 50 });
    const result = await work(tx);
    await tx.commit();
    return result;
  });
}

/** How long to keep the rows of this table's drains. A partition's name for the same rows does not get around it. */
export function configuredArchive({ parents }: Config, { graph, tableOf }: Schema): number | undefined {
  const times = Object.entries(parents).flatMap(([name, { archive }]) =>
    archive && overlaps(wholeTable(tableOf(name)), graph.root) ? [archive] : [],
  );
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

export function archivesWhere(where: Sql): Sql {
  return sql`
      SELECT CASE WHEN a.run_id IS NULL THEN 'drain' ELSE 'run' END AS kind, coalesce(a.drain_id, a.run_id)::text AS id,
             a.id::text AS "archiveId", coalesce(d.parent_table, r.policy, '') AS subject, a.status, size.*,
             a.unarchived_by_table AS "unarchivedByTable", ${IS_FINISHED} AS "isFinished", ${inJson(EXPIRY)} AS "expiresAt",
             ${RESTORE} AS restore
      FROM ${OWNERS}, LATERAL (
        SELECT coalesce(sum(row_count), 0) AS rows, coalesce(sum(bytes), 0) AS bytes
        FROM pgdrain.archive_rows WHERE archive_id = a.id) size
      WHERE ${where} ORDER BY a.id DESC`;
}

/** A query for the work's `Archive`, if it has one. */
export function archiveOf({ kind, id }: Owner): Sql {
  return archivesWhere(sql`${raw(`a.${kind}_id`)} = ${id}`);
}

function readArchives(db: Database, query: Sql): Promise<Archive[]> {
  return db.readAtLength((tx) => tx.objects(query));
}

/** Those that hold rows or still may, newest first. */
export function listArchives(db: Database): Promise<Archive[]> {
  return readArchives(db, archivesWhere(raw("a.status IN ('kept', 'restoring') OR size.rows > 0")));
}

export async function findArchive(db: Database, owner: Owner): Promise<Archive | undefined> {
  return (await readArchives(db, archiveOf(owner)))[0];
}

export async function requireArchive(db: Database, owner: Owner): Promise<Archive> {
  const archive = await findArchive(db, owner);
  if (archive) return archive;
  const problem = `There is no archive of ${owner.kind} ${owner.id}.`;
  throw new DrainError("refused", "no_archive", `${problem} See pg-drain archive list.`);
}

/** Refuses an archive whose rows have gone. */
export function requireRows(archive: Archive): void {
  if (archive.status === "kept" || archive.status === "restoring") return;
  const fate = archive.status === "restored" ? "been restored already" : "expired or been dropped";
  const problem = `The archive of ${archive.kind} ${archive.id} has ${fate}.`;
  throw new DrainError("refused", "no_archive", `${problem} See pg-drain archive list.`);
}

/** Refuses work that goes on. */
export function requireFinished({ kind, id, subject, isFinished }: Archive): void {
  if (isFinished) return;
  const command = kind === "drain" ? `cancel ${id} --force` : `cancel --policy ${subject}`;
  const remedy = `Wait for its end, or end it with: pg-drain ${command}`;
  throw new DrainError("refused", "unfinished", `The ${kind} ${id} has not ended. ${remedy}`);
}

/** It is closed first, so that nothing restores half of it. `rest` comes between two batches, and says whether to go on. */
export async function dropArchive(db: Database, id: string, rest = async (): Promise<boolean> => true): Promise<void> {
  const run = (statement: Sql): Promise<string[][]> => db.withConnection((connection) => connection.rows(statement));
  await run(sql`UPDATE pgdrain.archives SET status = 'dropped' WHERE id = ${id} AND status <> 'restored'`);
  const some = sql`SELECT id FROM pgdrain.archive_rows WHERE archive_id = ${id} LIMIT ${RECORDS_A_BATCH}`;
  const dropSome = sql`DELETE FROM pgdrain.archive_rows WHERE id = ANY (ARRAY(${some})) RETURNING 1`;
  while ((await run(dropSome)).length > 0 && (await rest()));
}

/** Drops what has expired, finishes any drop that was cut short, and forgets the empty archives of pruned records. */
export async function pruneArchives(db: Database, rest: () => Promise<boolean>): Promise<void> {
  const due = await db.withConnection((connection) => {
    connection.queue(sql`
      DELETE FROM pgdrain.archives WHERE id IN (
        SELECT a.id FROM ${OWNERS} WHERE coalesce(d.id, r.id) IS NULL AND a.status IN ('restored', 'dropped') AND NOT ${HAS_ROWS})`);
    return connection.rows(sql`
      SELECT a.id FROM ${OWNERS} 
      WHERE (${EXPIRY} < now() AND (a.alive_until > now()) IS NOT TRUE) OR (a.status = 'dropped' AND ${HAS_ROWS}) ORDER BY a.id`);
  });
  for (const [id = ""] of due) if (await rest()) await dropArchive(db, id, rest);
}
