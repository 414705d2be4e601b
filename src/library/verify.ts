import type { ClientBase, Pool } from "pg";
import type { Schema } from "../catalog/load.ts";
import type { ConfigInput } from "../config/schema.ts";
import type { Engine } from "../drain/engine.ts";
import { rejectUnknownKeys } from "../errors.ts";
import type { Parent } from "../rows/parent.ts";
import type { Verification, VerifyRequest } from "../verify/verify.ts";
import { getDrain } from "./drains.ts";
import { configIn, withEngine } from "./engine.ts";
import type { Drain } from "./types.ts";

export interface VerifyResult extends Verification {
  /** The record of the row's latest drain. null if there is none, or this role may not read it. */
  readonly drain: Drain | null;
}

/** Any settings of the configuration, and those of this one call. */
export type VerifyOptions = ConfigInput & VerifyRequest;

/** Whether anything is left of a row, as `pg-drain verify --json` prints it. Changes nothing. Pass the settings that its drain had. */
export async function verify(
  db: Pool | ClientBase,
  parent: Parent,
  options: VerifyOptions = {},
): Promise<VerifyResult> {
  rejectUnknownKeys(parent, ["table", "key"], "verify()'s parent");
  return withEngine(db, configIn("verify", options, ["values", "signal", "onWait"]), async (engine) => {
    const { keyValues } = await import("../rows/parent.ts");
    const schema = await engine.schema({ table: [parent.table] });
    return verifyWith(engine, schema, keyValues(schema.graph.root.table, parent.key), options);
  });
}

/** What the command and the library share. */
export async function verifyWith(
  engine: Engine,
  schema: Schema,
  key: Record<string, string>,
  request: VerifyRequest,
): Promise<VerifyResult> {
  const { verifyRow } = await import("../verify/verify.ts");
  const { drainId, ...result } = await verifyRow(engine, schema, key, request);
  // The proof stands without the record, which may have been pruned just now, or need a migration.
  const drain = drainId === undefined ? null : await getDrain(engine.db.source, drainId).catch(() => null);
  return { ...result, drain };
}
