import { findArchive } from "../../archive/archives.ts";
import { parseShortDuration } from "../../config/duration.ts";
import { Database } from "../../db/database.ts";
import { isConnectionLoss, isTimeout, toDrainError } from "../../db/errors.ts";
import { DrainError, usageError } from "../../errors.ts";
import { READING_MS, readDrain, watchDrain } from "../../library/records.ts";
import { boundedReader } from "../../observe/reader.ts";
import { listDrains } from "../../store/drain-views.ts";
import { parseId } from "../../store/drains.ts";
import { sql } from "../../store/drizzle.ts";
import { type PageRequest, pageBody } from "../../store/pages.ts";
import { type RunView, runViews } from "../../store/run-views.ts";
import { findRun } from "../../store/runs.ts";
import { DRAIN_STATUSES } from "../../store/schema.ts";
import { readStatus } from "../../store/status.ts";
import { inTransaction, type Store } from "../../store/store.ts";
import { pause } from "../../timers.ts";
import { archiveText, importText } from "../output/archive-text.ts";
import { printable, sections } from "../output/format.ts";
import { drainsText, drainText, pageText, runText } from "../output/record-text.ts";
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

export async function list(session: Session, { status, ...request }: PageRequest & { status?: string }): Promise<void> {
  const wanted = DRAIN_STATUSES.find((known) => known === status?.toLowerCase());
  if (status !== undefined && !wanted)
    throw usageError("invalid_usage", `"${status}" is not a status. Use one of ${DRAIN_STATUSES.join(", ")}.`);
  const page = await listDrains(await session.store(), request, wanted);
  const none = "No drains. For retention runs, see pg-drain status.";
  session.print(pageBody("drains", page), pageText(page, drainsText) || none);
}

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

export async function wait(session: Session, idText: string, { timeout }: { timeout?: string }): Promise<void> {
  const id = parseId(idText);
  const timeoutMs = parseShortDuration(timeout, "--timeout");
  const store = await session.store();
  const drain = await watchDrain(id, {
    read: () =>
      inTransaction(store, async (tx) => {
        // The command ends only once its statements have.
        await tx.execute(sql.raw(`SET LOCAL statement_timeout = ${READING_MS}`));
        return readDrain(tx, id);
      }),
    isPassing: (error) => isConnectionLoss(error) || isTimeout(error),
    timeoutMs,
  });

  const { status, error } = drain;
  const kind = status === "refused" ? "refused" : "failed";
  session.print(drain, drainText(drain), error ? new DrainError(kind, error.code, error.message) : undefined);
}
