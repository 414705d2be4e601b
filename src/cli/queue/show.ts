import { findArchive } from "../../archive/archives.ts";
import { Database } from "../../db/database.ts";
import { usageError } from "../../errors.ts";
import { readDrain } from "../../library/records.ts";
import { parseId } from "../../store/drains.ts";
import { type RunView, runViews } from "../../store/run-views.ts";
import { findRun } from "../../store/runs.ts";
import type { Store } from "../../store/store.ts";
import { archiveText, importText } from "../output/archive-text.ts";
import { sections } from "../output/format.ts";
import { drainText, runText } from "../output/record-text.ts";
import type { Session } from "../session.ts";

export async function show(session: Session, id: string | undefined, options: { run?: string }): Promise<void> {
  if ((id === undefined) === (options.run === undefined))
    throw usageError("invalid_usage", "Say what to show: a drain's id, or --run <id>.");
  const wanted = parseId(id ?? (options.run as string));
  const store = await session.store();
  const archive = await findArchive(new Database(session.pool()), { kind: id ? "drain" : "run", id: String(wanted) });
  // An import takes a drain's id for its archive, and has no record.
  if (archive?.importOf) return session.print({ id: archive.id, status: "imported", archive }, importText(archive));
  if (id) return steerDrain(session, id);
  const [run] = (await runViews(store, [await findRun(store, wanted)])) as [RunView];
  session.print({ ...run, archive }, sections(runText(run), archiveText(archive)));
}

/** Prints a drain as it stands after `change`. */
export async function steerDrain(
  session: Session,
  idText: string,
  change?: (store: Store, id: bigint) => Promise<unknown>,
): Promise<void> {
  const id = parseId(idText);
  const store = await session.store();
  await change?.(store, id);
  const drain = await readDrain(store, id);
  session.print(drain, sections(drainText(drain), archiveText(drain.archive)));
}
