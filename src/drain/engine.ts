import { isDeepStrictEqual } from "node:util";
import type { ClientBase, Pool } from "pg";
import { areUnchanged, fingerprintQuery } from "../catalog/fingerprint.ts";
import { loadSchema, type Schema } from "../catalog/load.ts";
import type { Config } from "../config/schema.ts";
import { Database } from "../db/database.ts";
import { outwaitLocks } from "../db/locks.ts";
import { Throttle } from "./throttle.ts";

/** A table to load the schema for, and further tables that the same work names. Each comes with its setting. */
export interface SchemaRequest {
  readonly table: [name: string, setting?: string];
  readonly others?: [name: string, setting: string][];
}

/** What the slices of one process share: the database, the configuration, the pauses and the catalog. */
export class Engine {
  readonly db: Database;
  readonly config: Config;
  readonly throttle: Throttle;
  /** Once it has, an unreachable database is an outage to sit out, and not a wrong address. */
  hasConnected = false;
  readonly #schemas = new Map<string, Schema>();

  constructor(source: Pool | ClientBase, config: Config) {
    this.db = new Database(source);
    this.config = config;
    this.throttle = new Throttle(this.db, config.throttle);
  }

  /** It may be out of date; every batch checks that before it commits. */
  knownSchema(request: SchemaRequest): Schema | undefined {
    return this.#schemas.get(JSON.stringify(request));
  }

  async schema(request: SchemaRequest): Promise<Schema> {
    return this.knownSchema(request) ?? this.freshSchema(request);
  }

  freshSchema(request: SchemaRequest): Promise<Schema> {
    return outwaitLocks(() => this.tryLoadSchema(request));
  }

  /** Throws at once if a table is locked, for a caller with a budget to keep. */
  async tryLoadSchema(request: SchemaRequest): Promise<Schema> {
    this.#schemas.delete(JSON.stringify(request));
    const schema = await loadSchema(this.db, this.config, request.table, request.others);
    this.#schemas.set(JSON.stringify(request), schema);
    this.hasConnected = true;
    return schema;
  }

  /** For work that changes nothing, and so has no batch to notice a change. */
  async currentSchema(request: SchemaRequest): Promise<Schema> {
    const known = this.knownSchema(request);
    return known && (await this.isCurrent(known)) ? known : this.freshSchema(request);
  }

  async isCurrent({ graph, fingerprints, hasSameLinks }: Schema): Promise<boolean> {
    const tables = [...graph.tables];
    const rows = await this.db.withConnection((connection) => connection.rows(fingerprintQuery(tables, tables)));
    return areUnchanged(fingerprints, tables, rows) && hasSameLinks();
  }
}

const latestEngines = new WeakMap<object, Engine>();

/** For one slice of the library's `drain()`. A slice that goes on keeps the catalog of the one before. */
export function engineForSlice(source: Pool | ClientBase, config: Config, goesOn: boolean): Engine {
  const latest = goesOn ? latestEngines.get(source) : undefined;
  const engine = latest && isDeepStrictEqual(latest.config, config) ? latest : new Engine(source, config);
  latestEngines.set(source, engine);
  return engine;
}
