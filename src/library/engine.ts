import type { ClientBase, Pool } from "pg";
import { type Config, configSchema, parseConfig } from "../config/schema.ts";
import { isConnectionLoss, sqlState, toDrainError } from "../db/errors.ts";
import type { Engine } from "../drain/engine.ts";
import { rejectUnknownKeys } from "../errors.ts";

/** The configuration in the last argument of the function `name`, which also takes the options in `own`. */
export function configIn(name: string, options: object, own: readonly string[]): Config {
  const known = [...own, ...Object.keys(configSchema.shape)];
  rejectUnknownKeys(options, known, `${name}()'s last argument`, "invalid_config");
  const settings = Object.entries(options).filter(([key]) => !own.includes(key));
  return parseConfig(Object.fromEntries(settings), `${name}()'s options`);
}

/** The engine is loaded only here, as `work` loads its own code, so that a producer that only enqueues does not pay for it. */
export async function withEngine<Result>(
  db: Pool | ClientBase,
  config: Config,
  work: (engine: Engine) => Promise<Result>,
): Promise<Result> {
  const engine = new (await import("../drain/engine.ts")).Engine(db, config);
  try {
    return await engine.db.reserve(() => engine.db.requireUsable().then(() => work(engine)));
  } catch (error) {
    // The reason of the caller's signal, and what its callbacks throw, pass through unchanged.
    throw sqlState(error) || isConnectionLoss(error) ? toDrainError(error) : error;
  }
}
