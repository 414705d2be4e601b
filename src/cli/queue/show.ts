import { findArchive } from "../../archive/archives.ts";
import { Database } from "../../db/database.ts";
import { usageError } from "../../errors.ts";
import { readDrain } from "../../library/records.ts";
import { parseId } from "../../store/drains.ts";
import { type RunView, runViews } from "../../store/run-views.ts";
import { findRun } from "../../store/runs.ts";
import type { Store } from "../../store/store.ts";
import { archiveText } from "../output/archive-text.ts";
import { sections } from "../output/format.ts";
import { drainText, runText } from "../output/record-text.ts";
import type { Session } from "../session.ts";

export async function show(session: Session, id: string | undefined, options: { run?: string }): Promise<void> {
  if ((id === undefined) === (options.run === undefined))
    throw usageError("invalid_usage", "Say what to show: a drain's id, or --run <id>.");
  if (id !== undefined) return steerDrain(session, id);
  const runId = parseId(options.run as string);
  const store = await session.store();
  const [run] = (await runViews(store, [await findRun(store, runId)])) as [RunView];
  const archive = await findArchive(new Database(session.pool()), { kind: "run", id: run.id });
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
