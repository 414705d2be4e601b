import { toDrainError } from "../db/errors.ts";
import { raw } from "../db/sql.ts";
import { addCounts } from "../drain/counts.ts";
import { drainSlice } from "../drain/drain.ts";
import type { Engine } from "../drain/engine.ts";
import type { DrainResult, DrainSliceOptions, Observer } from "../drain/types.ts";
import { DrainError, type Progress, usageError } from "../errors.ts";
import { keyAsText, type Parent } from "../rows/parent.ts";
import type { ForegroundStore } from "./foreground-store.ts";
import { callOnFinished, hasAfterDelete } from "./hook-calls.ts";

const INSTALLATION = raw(`
  SELECT has_schema_privilege(n.oid, 'USAGE') AND coalesce(has_function_privilege(p.oid, 'EXECUTE'), false)
  FROM pg_namespace n LEFT JOIN pg_proc p ON pronamespace = n.oid AND proname = 'may_commit' WHERE nspname = 'pgdrain'`);

/** Whether our schema is in this database, and open to this role. */
export async function installation(engine: Engine): Promise<"absent" | "closed" | "open"> {
  const isOpen = await engine.db.withConnection((connection) => connection.value(INSTALLATION));
  if (isOpen === undefined) return "absent";
  return isOpen === "t" ? "open" : "closed";
}

/** Work outside the queue needs no schema of ours. Where there is one, it heeds the pauses and owes its hooks there. */
export async function openForeground(engine: Engine, policy: string | null): Promise<ForegroundStore | undefined> {
  await engine.db.requireUsable();
  if ((await installation(engine)) === "open")
    return (await import("./foreground-store.ts")).ForegroundStore.open(engine, policy);
  if (!hasAfterDelete(engine.config)) return undefined;
  const remedy = "Run pg-drain migrate, and give this role the grants that doctor --grants prints.";
  throw usageError(
    "not_migrated",
    `afterDelete hooks need pg-drain's tables, so that a crash loses no call. ${remedy}`,
  );
}

export interface ForegroundOptions extends DrainSliceOptions {
  /** Says whether to go on with another slice. Without it there is one. */
  goOn?(sofar: DrainResult): boolean;
}

/** Drains in this process. The result, or an error's `progress`, adds up all the slices. */
export async function drainInForeground(
  engine: Engine,
  parent: Parent,
  options: ForegroundOptions,
): Promise<DrainResult> {
  const key = keyAsText(parent.key);
  const store = await openForeground(engine, null).catch((error) => Promise.reject(toDrainError(error)));
  const observer: Observer | undefined = store?.observing(options.observer) ?? options.observer;
  let result: DrainResult | undefined;
  const withEarlier = (progress: Progress | undefined): Progress => {
    const parts = [result, progress].filter((part) => part !== undefined);
    const partialRows = parts.flatMap((part) => part.partialRows);
    return { ...addCounts(...parts), partial: partialRows.length > 0, partialRows };
  };

  try {
    do {
      const state = result?.status === "over_budget" ? result.state : options.state;
      const slice = await drainSlice(engine, parent, { ...options, state, observer });
      result = { ...slice, ...withEarlier(slice) };
      await store?.deliver();
    } while (result.status === "over_budget" && options.goOn?.(result));
  } catch (cause) {
    if (!(cause instanceof DrainError)) throw cause;
    cause.progress = withEarlier(cause.progress);
    // The first error is the one to report; calls that fail here stay owed.
    if (cause.code !== "hook_failed") await store?.deliver().catch(() => {});
    if (cause.kind !== "usage")
      await callOnFinished(engine.config, { table: parent.table, key, status: cause.kind, ...cause.progress }).catch(
        () => {},
      );
    throw cause;
  }
  if (result.status !== "completed") return result;
  await callOnFinished(engine.config, { table: parent.table, key, ...result }).catch((error: DrainError) => {
    throw Object.assign(error, { progress: withEarlier(undefined) });
  });
  return result;
}
