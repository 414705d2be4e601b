import { findArchive } from "../../archive/archives.ts";
import { Database } from "../../db/database.ts";
import { showDrain } from "../../store/drain-views.ts";
import { parseId } from "../../store/drains.ts";
import type { Store } from "../../store/store.ts";
import { archiveText } from "../output/archive-text.ts";
import { drainText } from "../output/drain-text.ts";
import { sections } from "../output/format.ts";
import type { Session } from "../session.ts";

export function show(session: Session, id: string): Promise<void> {
  return steerDrain(session, id);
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
  const drain = await showDrain(store, id);
  const archive = await findArchive(new Database(session.pool()), { kind: "drain", id: drain.id });
  session.print({ ...drain, archive }, sections(drainText(drain), archiveText(archive)));
}
