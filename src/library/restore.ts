import type { ClientBase, Pool } from "pg";
import type { Owner } from "../archive/archives.ts";
import type { RestoreChoices } from "../archive/check.ts";
import type { RestoreResult } from "../archive/outcome.ts";
import { type ConfigInput, configSchema, parseConfig } from "../config/schema.ts";
import { rejectUnknownKeys, usageError } from "../errors.ts";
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
  const known = ["using", "skipMissing", "signal", ...Object.keys(configSchema.shape)];
  rejectUnknownKeys(options, known, "restore()'s last argument", "invalid_config");
  const { using = {}, skipMissing = false, signal, ...config } = options;
  if (typeof skipMissing !== "boolean" || typeof using !== "object" || using === null || Array.isArray(using))
    throw usageError(
      "invalid_config",
      'restore(): skipMissing is true or false, and using is like { "orders.price": "price * 100" }.',
    );
  // Loaded here, so that a producer that only enqueues does not pay for it.
  const [
    { toDrainError },
    { Engine },
    { checkRestore },
    { restoreInForeground },
    { parseId },
    { requireMigrated },
    { storeOn },
  ] = await Promise.all([
    import("../db/errors.ts"),
    import("../drain/engine.ts"),
    import("../archive/check.ts"),
    import("../foreground/restore.ts"),
    import("../store/drains.ts"),
    import("../store/migrations.ts"),
    import("../store/store.ts"),
  ]);
  const owners = [ids].flat().map((id): Owner => {
    if (typeof id !== "object" || id === null) return { kind: "drain", id: String(parseId(String(id))) };
    rejectUnknownKeys(id, ["run"], "restore()'s id");
    return { kind: "run", id: String(parseId(String(id.run))) };
  });
  if (owners.length === 0) throw usageError("invalid_usage", "restore() needs the id of a drain, or { run: id }.");
  const engine = new Engine(db, parseConfig(config, "restore()'s options"));
  const work = async (): Promise<RestoreResult> => {
    await engine.db.requireUsable();
    await requireMigrated(storeOn(engine.db.source));
    return restoreInForeground(engine, await checkRestore(engine, owners, { using, skipMissing }), { signal });
  };
  return engine.db.reserve(work).catch((error) => Promise.reject(toDrainError(error)));
}
