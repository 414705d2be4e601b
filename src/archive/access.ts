import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { sql } from "../db/sql.ts";
import { USUAL_LOCK_TIMEOUT } from "../db/transaction.ts";
import { DrainError } from "../errors.ts";
import { type Archive, type Owner, requireArchive } from "./archives.ts";

// When an archive may be read or changed.

/** The archives of this work and of the earlier attempts at it, the named ones first. Refuses any that cannot be read. */
export async function requireWhole(db: Database, owners: readonly Owner[]): Promise<Archive[]> {
  const archives: Archive[] = [];
  const wanted = [...owners];
  for (const owner of wanted) {
    if (archives.some(({ kind, id }) => kind === owner.kind && id === owner.id)) continue;
    const archive = await requireArchive(db, owner);
    requireRows(archive);
    requireFinished(archive);
    archives.push(archive);
    wanted.push(...archive.earlier.map((id) => ({ kind: owner.kind, id })));
  }
  return archives;
}

const WITHOUT_ROWS: Partial<Record<Archive["status"], string>> = {
  importing: "not been imported to its end",
  restored: "been restored already",
  dropped: "expired or been dropped",
};

/** Refuses an archive whose rows have gone. A restore leaves those that it could not put back. */
function requireRows({ kind, id, status, rows }: Archive): void {
  if (!WITHOUT_ROWS[status] || (status === "restored" && rows > 0)) return;
  const problem = `The archive of ${kind} ${id} has ${WITHOUT_ROWS[status]}.`;
  throw new DrainError("refused", "no_archive", `${problem} See pg-drain archive list.`);
}

/** Whatever changes an archive's records locks it first. Refuses one that has been dropped meanwhile. */
export async function lockArchives(
  tx: Connection,
  archives: readonly Archive[],
): Promise<{ id: string; status: string; batches: string }[]> {
  const lock = sql`
    SELECT id, status, batches FROM pgdrain.archives
    WHERE id = ANY (${archives.map(({ archiveId }) => archiveId)}::int8[]) AND status <> 'dropped' ORDER BY id FOR UPDATE`;
  tx.set("lock_timeout", 5_000);
  const [locked] = await tx.all([lock, USUAL_LOCK_TIMEOUT]);
  const rows = (locked?.rows ?? []).map(([id = "", status = "", batches = ""]) => ({ id, status, batches }));
  for (const archive of archives)
    if (!rows.some(({ id }) => id === archive.archiveId)) requireRows({ ...archive, status: "dropped" });
  return rows;
}

/** Refuses an archive that a restore is reading. */
export function requireIdle({ kind, id, restore }: Archive): void {
  if (restore?.status !== "running") return;
  const problem = `Process ${restore.foreground.pid} on ${restore.foreground.host} is restoring ${kind} ${id}.`;
  throw new DrainError("refused", "unfinished", `${problem} Let it finish, or stop it.`);
}

/** Refuses work that goes on. */
export function requireFinished({ kind, id, subject, isFinished }: Archive): void {
  if (isFinished) return;
  const command = kind === "drain" ? `cancel ${id} --force` : `cancel --policy ${subject}`;
  const remedy = `Wait for its end, or end it with: pg-drain ${command}`;
  throw new DrainError("refused", "unfinished", `The ${kind} ${id} has not ended. ${remedy}`);
}
