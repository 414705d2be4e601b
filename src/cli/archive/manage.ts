import { type Archive, dropArchive, listArchives, requireArchive, requireFinished } from "../../archive/archives.ts";
import { exportArchive } from "../../archive/export.ts";
import { Database } from "../../db/database.ts";
import { DrainError, usageError } from "../../errors.ts";
import { findDrain, parseId } from "../../store/drains.ts";
import { counted, table } from "../output/format.ts";
import type { Session } from "../session.ts";

export interface ArchiveOptions {
  readonly run?: string;
  readonly yes?: boolean;
}

async function migratedDatabase(session: Session): Promise<Database> {
  await session.store();
  return new Database(session.pool());
}

export async function namedArchive(
  session: Session,
  id: string | undefined,
  { run }: ArchiveOptions,
): Promise<Archive> {
  if ((id === undefined) === (run === undefined))
    throw usageError("invalid_usage", "Give either a drain's id or --run <id>. See pg-drain archive list.");
  const owner = { kind: run === undefined ? "drain" : "run", id: String(parseId(run ?? id ?? "")) } as const;
  return requireArchive(await migratedDatabase(session), owner);
}

export async function list(session: Session): Promise<void> {
  const archives = await listArchives(await migratedDatabase(session));
  const rows = archives.map(({ kind, id, subject, status, rows, bytes, expiresAt }) => [
    `${kind} ${id}`,
    subject,
    status,
    rows,
    bytes,
    expiresAt ?? "",
  ]);
  const head = ["Of", "Table or policy", "Status", "Rows", "Bytes", "Expires"];
  session.print({ archives }, rows.length > 0 ? table(head, rows) : "There are no archives.");
}

export async function exportRows(
  session: Session,
  id: string | undefined,
  options: ArchiveOptions & { to: string },
): Promise<void> {
  const archive = await namedArchive(session, id, options);
  const rowsByFile = await exportArchive(new Database(session.pool()), archive, options.to);
  session.print({ folder: options.to, rowsByFile }, table(["File", "Rows"], Object.entries(rowsByFile)));
}

export async function drop(session: Session, id: string | undefined, options: ArchiveOptions): Promise<void> {
  const archive = await namedArchive(session, id, options);
  // No batch of a paused drain commits, and none will once its archive is closed.
  const mayBePaused = archive.kind === "drain" && !archive.isFinished;
  const isPaused = mayBePaused && (await findDrain(await session.store(), parseId(archive.id))).status === "paused";
  if (!isPaused) requireFinished(archive);
  if (archive.restore?.status === "running") {
    const { pid, host } = archive.restore.foreground;
    throw new DrainError(
      "refused",
      "unfinished",
      `Process ${pid} on ${host} is restoring this archive. Let it finish, or stop it.`,
    );
  }
  const name = `the archive of ${archive.kind} ${archive.id}, with ${counted(archive.rows, "row")}`;
  await session.confirm(options.yes, () => `Erase ${name}, for good?`);
  await dropArchive(new Database(session.pool()), archive.archiveId);
  session.print({ kind: archive.kind, id: archive.id, status: "dropped", rows: archive.rows }, `Erased ${name}.`);
}
