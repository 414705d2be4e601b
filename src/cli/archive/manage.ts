import { requireFinished, requireIdle } from "../../archive/access.ts";
import { dropArchive, listArchives, type Owner, requireArchive } from "../../archive/archives.ts";
import { exportArchive } from "../../archive/export.ts";
import { importArchive } from "../../archive/import.ts";
import type { Waiting } from "../../archive/retrying.ts";
import { Database } from "../../db/database.ts";
import { usageError } from "../../errors.ts";
import { logWait } from "../../observe/log.ts";
import { findDrain, parseId } from "../../store/drains.ts";
import { counted, sections, table } from "../output/format.ts";
import type { Session } from "../session.ts";

interface ArchiveOptions {
  readonly run?: string;
  readonly yes?: boolean;
}

async function migratedDatabase(session: Session): Promise<Database> {
  await session.store();
  return new Database(session.pool());
}

export function ownersNamed(ids: readonly string[], runs: readonly string[]): Owner[] {
  if (ids.length + runs.length === 0)
    throw usageError("invalid_usage", "Give a drain's id or --run <id>. See pg-drain archive list.");
  const owners = (kind: Owner["kind"], given: readonly string[]): Owner[] =>
    given.map((id) => ({ kind, id: String(parseId(id)) }));
  return [...owners("drain", ids), ...owners("run", runs)];
}

function ownerNamed(id: string | undefined, { run }: ArchiveOptions): Owner {
  const [owner, another] = ownersNamed(id === undefined ? [] : [id], run === undefined ? [] : [run]);
  if (owner && !another) return owner;
  throw usageError("invalid_usage", "Give either a drain's id or --run <id>. See pg-drain archive list.");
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
  const owner = ownerNamed(id, options);
  const rowsByFile = await exportArchive(await migratedDatabase(session), owner, options.to);
  session.print({ folder: options.to, rowsByFile }, table(["File", "Rows"], Object.entries(rowsByFile)));
}

export async function importRows(session: Session, folder: string): Promise<void> {
  const engine = await session.engine();
  await session.store();
  const { id, rows, expiresAt } = await importArchive(engine, folder, waitingIn(session));
  session.print(
    { status: "imported", kind: "drain", id, rows, expiresAt },
    `Imported ${counted(rows, "row")}, which are kept until ${expiresAt}. Put them back with: pg-drain restore ${id}`,
  );
}

export function waitingIn(session: Session): Waiting {
  return { signal: session.interruption(), onWait: (wait) => logWait(session.logger, wait) };
}

export async function drop(session: Session, id: string | undefined, options: ArchiveOptions): Promise<void> {
  const owner = ownerNamed(id, options);
  const archive = await requireArchive(await migratedDatabase(session), owner);
  // No batch of a paused drain commits, and none will once its archive is closed.
  const mayBePaused = archive.kind === "drain" && !archive.isFinished;
  const isPaused = mayBePaused && (await findDrain(await session.store(), parseId(archive.id))).status === "paused";
  if (!isPaused) requireFinished(archive);
  requireIdle(archive);
  const name = `the archive of ${archive.kind} ${archive.id}, with ${counted(archive.rows, "row")}`;
  await session.confirm(options.yes, () => `Erase ${name}, for good?`);
  await dropArchive(new Database(session.pool()), archive.archiveId);
  const { kind, rows, earlier } = archive;
  const others = earlier.map((id) => `The earlier ${kind} ${id} has an archive of its own, which stays.`);
  session.print({ kind, id: archive.id, status: "dropped", rows, earlier }, sections(`Erased ${name}.`, ...others));
}
