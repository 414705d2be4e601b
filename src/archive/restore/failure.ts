import type { DatabaseError } from "pg";
import { failedStatements, sqlState } from "../../db/errors.ts";
import { DrainError } from "../../errors.ts";
import { nameOf, type Owner } from "../archives.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { mentions, type TargetTrigger } from "../rows/target.ts";

/** The triggers that an error's context points at. It names functions, innermost first, and never a trigger. */
export function failedTriggers(error: unknown, all: readonly ArchivedRows[]): string[] {
  const context = (error as { where?: string }).where ?? "";
  const isCalled = ({ functionName }: TargetTrigger): boolean =>
    [" ", "."].some((before) => context.includes(`${before}${functionName}()`));
  const suspects = all.filter(({ target }) => target.triggers.some(isCalled));
  // Many tables can share one function.
  const written = suspects.filter(({ target }) => failedStatements.get(error as object)?.includes(`${target.table} `));
  const triggers = (written.length > 0 ? written : suspects).flatMap(({ target }) => target.triggers.filter(isCalled));
  return [...new Set(triggers.map(({ entry }) => entry))];
}

/** For the end of an error about a taken key: the INSERT triggers whose code names that table. */
function insertersOf({ table }: { table?: string }, all: readonly ArchivedRows[]): string {
  const inserts = ({ onInsert, source }: TargetTrigger): boolean =>
    onInsert && !!table && mentions(source, { name: table });
  const entries = new Set(all.flatMap(({ target }) => target.triggers.filter(inserts).map(({ entry }) => entry)));
  return entries.size > 0 ? `, perhaps with a row that trigger ${[...entries].join(" or ")} has just inserted` : "";
}

/** The server's message for a bad value quotes it, and a trigger's may. Class 57 is a timeout or a shutdown. */
export function explained(error: unknown, archives: readonly Owner[], all: readonly ArchivedRows[]): unknown {
  const state = sqlState(error);
  if (!state || state.startsWith("57")) return error;
  const { message, where: context } = error as DatabaseError;
  const triggers = failedTriggers(error, all);
  let cause = message;
  if (context) {
    const culprit = triggers.length > 0 ? `trigger ${triggers.join(" or ")}` : "a trigger or function";
    cause = `${culprit} failed (SQLSTATE ${state}), as the server's log explains`;
  } else if (state.startsWith("22")) cause = `a value no longer fits its column (SQLSTATE ${state})`;
  else if (state === "23505") cause += insertersOf(error as DatabaseError, all);
  else if (!state.startsWith("23")) return error;
  const remedy = "Its batch was rolled back, and is still in the archive. Remove the cause, and restore again.";
  return new DrainError(
    "failed",
    "restore_rejected",
    `The restore of ${nameOf(archives)} stopped: ${cause}. ${remedy}`,
  );
}
