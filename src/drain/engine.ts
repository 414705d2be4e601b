import { isDeepStrictEqual } from "node:util";
import type { ClientBase, Pool } from "pg";
import { mayReadOtherRows, type Reads, readsOf } from "../catalog/conditions.ts";
import { loadSchema, type Schema, type SchemaRequest } from "../catalog/load.ts";
import type { Source } from "../catalog/types.ts";
import type { Config, Policy } from "../config/schema.ts";
import { Database } from "../db/database.ts";
import { outwaitLocks } from "../db/locks.ts";
import type { Sql } from "../db/sql.ts";
import { errorsAmong, type Finding } from "../errors.ts";
import { schemaFindings } from "../preflight/schema-findings.ts";
import { allowReadAhead } from "../rows/read-ahead.ts";
import { Throttle } from "../throttle/throttle.ts";
import { LockWaits } from "./batch/lock-waits.ts";

/** A database can have thousands of tenants, each with its own tables. */
const MOST_SCHEMAS = 200;

const latestEngines = new WeakMap<object, Engine>();

/** What the slices of one process share: the database, the configuration, the throttle and the catalog. */
export class Engine {
  readonly db: Database;
  readonly config: Config;
  readonly throttle: Throttle;
  readonly lockWaits: LockWaits;
  /** Once it has, an unreachable database is an outage to sit out, and not a wrong address. */
  hasConnected: boolean;
  #schemas: Map<string, Schema>;
  readonly #reads: WeakMap<Schema, Map<string, Reads | undefined>>;
  readonly #findings: WeakMap<Schema, Finding[]>;

  /** With `base`, it has only the configuration of its own. */
  constructor(source: Pool | ClientBase, config: Config, base?: Engine) {
    this.config = config;
    this.db = base?.db ?? new Database(source);
    this.throttle = base?.throttle ?? new Throttle(this.db, config.throttle);
    this.lockWaits = base?.lockWaits ?? new LockWaits();
    this.hasConnected = base?.hasConnected ?? false;
    this.#schemas = base ? base.#schemas : new Map();
    this.#reads = base ? base.#reads : new WeakMap();
    this.#findings = base ? base.#findings : new WeakMap();
    if (!base) allowReadAhead(this.db, config.readAhead);
  }

  /** For one call of the library's `drain()`. A call that goes on keeps the engine, and a new drain only its catalog. */
  static forCall(source: Pool | ClientBase, config: Config, goesOn: boolean): Engine {
    const latest = latestEngines.get(source);
    const earlier = isDeepStrictEqual(latest?.config, config) ? latest : undefined;
    const engine = goesOn && earlier ? earlier : new Engine(source, config);
    if (earlier) engine.#schemas = earlier.#schemas;
    latestEngines.set(source, engine);
    return engine;
  }

  /** The same engine, with other settings for one policy. */
  withPolicy(name: string, policy: Policy): Engine {
    const retention = { ...this.config.retention, [name]: policy };
    return new Engine(this.db.source, { ...this.config, retention }, this);
  }

  /** It may be out of date; every batch checks that before it commits. */
  knownSchema(request: SchemaRequest): Schema | undefined {
    return this.#schemas.get(JSON.stringify(request));
  }

  /** For work that changes nothing, and so has no batch to notice a change. */
  async schema(request: SchemaRequest): Promise<Schema> {
    const known = this.knownSchema(request);
    return known && (await this.isCurrent(known)) ? known : this.freshSchema(request);
  }

  /** What the catalog has against draining from a schema's table. An error can be cured with no change of schema, so none is kept. */
  async findings(schema: Schema): Promise<Finding[]> {
    const findings = this.#findings.get(schema) ?? (await schemaFindings(this.db, schema));
    if (errorsAmong(findings).length === 0) this.#findings.set(schema, findings);
    return findings;
  }

  /** What a condition on a table of this schema reads besides its own row. */
  async readsOf(schema: Schema, source: Source, where: Sql): Promise<Reads | undefined> {
    const { text } = where.toQuery();
    if (!mayReadOtherRows(text)) return undefined;
    const known = this.#reads.get(schema) ?? new Map<string, Reads | undefined>();
    this.#reads.set(schema, known);
    const id = `${source.table.oid} ${text}`;
    if (!known.has(id)) known.set(id, await this.db.read((tx) => readsOf(tx, source, where)));
    return known.get(id);
  }

  freshSchema(request: SchemaRequest): Promise<Schema> {
    return outwaitLocks(() => this.tryLoadSchema(request));
  }

  /** Throws at once if a table is locked, for a caller with a budget to keep. */
  async tryLoadSchema(request: SchemaRequest): Promise<Schema> {
    this.#schemas.delete(JSON.stringify(request));
    const schema = await loadSchema(this.db, this.config, request);
    this.#schemas.set(JSON.stringify(request), schema);
    if (this.#schemas.size > MOST_SCHEMAS) this.#schemas.delete(this.#schemas.keys().next().value as string);
    this.hasConnected = true;
    return schema;
  }

  isCurrent(schema: Schema): Promise<boolean> {
    const tables = [...schema.graph.tables];
    return schema.holdsFor(tables, tables);
  }
}
