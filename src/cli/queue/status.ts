import { toDrainError } from "../../db/errors.ts";
import { boundedReader } from "../../observe/reader.ts";
import { readStatus } from "../../store/status.ts";
import { pause } from "../../timers.ts";
import { printable } from "../output/format.ts";
import { statusText } from "../output/status-text.ts";
import type { Session } from "../session.ts";

const WATCH_MS = 2_000;
const READ_TIMEOUT_MS = 10_000;

export async function status(session: Session, { watch }: { watch?: boolean }): Promise<void> {
  const read = boundedReader(await session.store(), READ_TIMEOUT_MS);
  if (!watch) return read(readStatus).then((now) => session.print(now, statusText(now)));

  process.stdout.on("error", () => process.exit());
  const show = (value: object, text: string): void => {
    if (!session.wantsJson) console.clear();
    session.print(value, `${new Date().toISOString().slice(0, 19).replace("T", " ")}Z  ${text}\n`);
  };
  // An outage is when this is watched most, so it does not end the command.
  const showOutage = (cause: unknown): void => {
    const { code, message } = toDrainError(cause);
    if (code !== "database_unreachable") throw cause;
    show({ error: { code, message } }, printable(message));
  };
  for (const signal = session.interruption(); !signal.aborted; await pause(WATCH_MS, signal))
    await read(readStatus).then((now) => show(now, statusText(now)), showOutage);
}
