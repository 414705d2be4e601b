import { readDrain } from "../../library/records.ts";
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
  const drain = await readDrain(store, id);
  session.print(drain, sections(drainText(drain), archiveText(drain.archive)));
}
