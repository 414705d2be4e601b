import type { ClientBase, Pool } from "pg";
import { type ConfigInput, configSchema, parseConfig } from "../config/schema.ts";
import { rejectUnknownKeys, usageError } from "../errors.ts";
import type { ExportResult, ExportSettings } from "../export/export.ts";
import type { Parent } from "../rows/parent.ts";

export type { ExportResult };

/** Any settings of the configuration, and those of this one call. */
export type ExportOptions = ConfigInput & ExportSettings;

/**
 * Writes each row that a drain of `parent` would delete or update to the folder `to`, and gives its manifest.
 * Changes nothing in the database. Throws a `DrainError`, and then leaves no file.
 */
export async function exportRows(db: Pool | ClientBase, parent: Parent, options: ExportOptions): Promise<ExportResult> {
  rejectUnknownKeys(parent, ["table", "key"], "exportRows()'s parent");
  const known = ["to", "signal", "onProgress", ...Object.keys(configSchema.shape)];
  rejectUnknownKeys(options, known, "exportRows()'s last argument", "invalid_config");
  const { to, signal, onProgress, ...config } = options;
  if (typeof to !== "string") throw usageError("invalid_folder", 'exportRows() needs a new or empty folder as "to".');
  // Loaded here, so that a producer that only enqueues does not pay for it.
  const [{ Engine }, { exportParent }] = await Promise.all([
    import("../drain/engine.ts"),
    import("../export/export.ts"),
  ]);
  const engine = new Engine(db, parseConfig(config, "exportRows()'s options"));
  return engine.db.reserve(async () => {
    await engine.db.requireUsable();
    return exportParent(engine, parent, { to, signal, onProgress });
  });
}
