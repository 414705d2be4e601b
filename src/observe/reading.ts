import type { Logger } from "pino";
import { oldestExpiredAt } from "../archive/archives.ts";
import type { Config } from "../config/schema.ts";
import { Database } from "../db/database.ts";
import { toDrainError } from "../db/errors.ts";
import { isLoginRejected } from "../db/watched.ts";
import type { Engine } from "../drain/engine.ts";
import { type Backlog, readBacklog } from "../store/backlog.ts";
import type { Store } from "../store/store.ts";
import type { Replica } from "../throttle/replicas.ts";
import { boundedReader, PROBE_TIMEOUT_MS } from "./reader.ts";

/** What the gauges of one scrape are made from. */
export interface GaugeReading {
  readonly config: Config;
  /** The policies that did not fit the database when the worker started. */
  readonly invalid?: { readonly policies: readonly string[]; readonly since: Date };
  readonly isLoginRejected: boolean;
  /** undefined while the database does not answer. */
  readonly stored?: Stored;
}

export interface Stored extends Backlog {
  readonly replicas: readonly Replica[];
  readonly oldestExpiredArchiveAt: number;
}

/** One that is unknown is left out. */
export type Value = number | boolean | null | undefined;
export type Sample = readonly [labelValues: string[], value: Value];

export interface GaugeDefinition {
  readonly name: string;
  readonly help: string;
  readonly labels: readonly string[];
  samples(reading: GaugeReading): Sample[];
}

export async function readGauges(
  store: Store,
  { config, throttle }: Engine,
  { invalid, logger }: Pick<GaugeReading, "invalid"> & { logger?: Logger } = {},
): Promise<GaugeReading> {
  const own = { config, invalid, isLoginRejected: await isLoginRejected(store.$client) };
  const read = async (tx: Store): Promise<Stored> => ({
    ...(await readBacklog(tx, Object.keys(config.retention))),
    oldestExpiredArchiveAt: await oldestExpiredAt(new Database(tx.$client)),
    replicas: await throttle.replicas(new Database(tx.$client)),
  });
  try {
    return { ...own, stored: await boundedReader(store, PROBE_TIMEOUT_MS)(read) };
  } catch (cause) {
    const { code, message } = toDrainError(cause);
    logger?.warn({ code }, `cannot read the queue's gauges: ${message}`);
    return own;
  }
}
