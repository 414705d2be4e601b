import type { ClientBase, Pool } from "pg";
import type { ConfigInput } from "../config/schema.ts";
import { rejectUnknownKeys, usageError } from "../errors.ts";
import type { ExportResult, ExportSettings } from "../export/export.ts";
import type { Parent } from "../rows/parent.ts";
import { configIn, withEngine } from "./engine.ts";

export type { ExportResult };

/** Any settings of the configuration, and those of this one call. */
export type ExportOptions = ConfigInput & ExportSettings;

/**
 * Writes each row that a drain of `parent` would delete or update to the folder `to`, and gives what `pg-drain export --json`
 * prints. Changes nothing in the database. Throws a `DrainError`, and then leaves no file.
 */
export async function exportRows(db: Pool | ClientBase, parent: Parent, options: ExportOptions): Promise<ExportResult> {
  rejectUnknownKeys(parent, ["table", "key"], "exportRows()'s parent");
  const config = configIn("exportRows", options, ["to", "signal", "onProgress"]);
  const { to, signal, onProgress } = options;
  if (typeof to !== "string") throw usageError("invalid_folder", 'exportRows() needs a new or empty folder as "to".');
  const { exportParent } = await import("../export/export.ts");
  return withEngine(db, config, (engine) => exportParent(engine, parent, { to, signal, onProgress }));
}
