import type { ClientBase, Pool } from "pg";
import type { Owner } from "../archive/archives.ts";
import type { RestoreChoices } from "../archive/check.ts";
import type { RestoreResult } from "../archive/restore/outcome.ts";
import type { ConfigInput } from "../config/schema.ts";
import { rejectUnknownKeys, usageError } from "../errors.ts";
import { configIn, withEngine } from "./engine.ts";
import type { DrainId } from "./types.ts";

export type { RestoreResult };

/** A drain's id, or a retention run's. */
export type ArchiveId = DrainId | { readonly run: DrainId };

/** Any settings of the configuration, and those of this one call. */
export interface RestoreOptions extends ConfigInput, RestoreChoices {
  /** Stops it after a batch. A later call goes on. */
  readonly signal?: AbortSignal;
}

/**
 * Puts back the rows of one archive, or of several as one, and gives what `pg-drain restore --json` prints. Check its
 * `status`. A refusal changes nothing, and throws a `DrainError`.
 */
export async function restore(
  db: Pool | ClientBase,
  ids: ArchiveId | readonly ArchiveId[],
  options: RestoreOptions = {},
): Promise<RestoreResult> {
  const config = configIn("restore", options, ["using", "skipMissing", "signal"]);
  const { using = {}, skipMissing = false, signal } = options;
  if (typeof skipMissing !== "boolean" || typeof using !== "object" || using === null || Array.isArray(using))
    throw usageError(
      "invalid_config",
      'restore(): skipMissing is true or false, and using is like { "orders.price": "price * 100" }.',
    );
  const { parseId } = await import("../store/drains.ts");
  const owners = [ids].flat().map((id): Owner => {
    if (typeof id !== "object" || id === null) return { kind: "drain", id: String(parseId(String(id))) };
    rejectUnknownKeys(id, ["run"], "restore()'s id");
    return { kind: "run", id: String(parseId(String(id.run))) };
  });
  if (owners.length === 0) throw usageError("invalid_usage", "restore() needs the id of a drain, or { run: id }.");
  return withEngine(db, config, async (engine) => {
    const { requireMigrated } = await import("../store/migrations.ts");
    const { storeOn } = await import("../store/store.ts");
    await requireMigrated(storeOn(engine.db.source));
    const { checkRestore } = await import("../archive/check.ts");
    const { restoreInForeground } = await import("../foreground/restore.ts");
    return restoreInForeground(engine, await checkRestore(engine, owners, { using, skipMissing }), { signal });
  });
}
