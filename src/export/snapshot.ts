import { areUnchanged, fingerprintQuery } from "../catalog/fingerprint.ts";
import type { Schema } from "../catalog/load.ts";
import { Connection } from "../db/connection.ts";
import { Database } from "../db/database.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import type { Result } from "../db/pipeline.ts";
import { catalog, raw, type Sql } from "../db/sql.ts";
import { DrainError } from "../errors.ts";
import { SchemaChanged } from "../rows/select.ts";

/** A slow disk keeps the transaction idle, and it holds no row lock. */
const IDLE_MS = 600_000;

/** In a read-only transaction that holds its tables, only a standby's replay fails a statement with this code. */
export function explainRecoveryConflict(error: unknown): unknown {
  if (sqlState(error) !== "40001") return error;
  const remedy = "Turn on hot_standby_feedback there, raise max_standby_streaming_delay, or use the primary.";
  return new DrainError("failed", "database_error", `The standby ended the export: ${messageOf(error)}. ${remedy}`);
}

/** Runs reads that would each be a transaction one after another in `tx`, so that all see the same rows at the same ctids. */
class Snapshot extends Database {
  readonly #tx: Connection;

  constructor(tx: Connection) {
    super(tx.client);
    this.#tx = tx;
  }

  /** Each starts by undoing what the last has left: its settings, its locks on indexes, or its error. */
  override read<Outcome>(work: (tx: Connection) => Promise<Outcome>): Promise<Outcome> {
    const part = new Connection(this.#tx.client);
    part.queue(raw("ROLLBACK TO pgdrain_snapshot"));
    return work(part).catch((error) => Promise.reject(explainRecoveryConflict(error)));
  }

  override readAll(statements: readonly Sql[]): Promise<Result[]> {
    return this.read((tx) => tx.all(statements));
  }
}

/** Locks the tables as pg_dump does. A table that is rewritten looks empty to an older snapshot, and has other ctids. */
export async function holdSnapshot(tx: Connection, { graph, fingerprints }: Schema): Promise<Database> {
  const tables = [...graph.tables];
  const read = tables.filter((table) => table.kind === "plain" || table.partitionOf.length === 0);
  tx.set("idle_in_transaction_session_timeout", IDLE_MS);
  tx.queue(raw(`LOCK TABLE ${read.map(({ sqlName }) => `ONLY ${sqlName}`).join(", ")} IN ACCESS SHARE MODE`));
  const [versions, rewritten] = await tx.all([
    fingerprintQuery(tables, tables),
    // Unlike pg_class, this function does not go by the snapshot.
    catalog`SELECT FROM unnest(${tables.map(({ oid }) => oid)}::oid[], ${tables.map(({ filenode }) => filenode)}::oid[]) known (oid, filenode)
            WHERE pg_relation_filenode(oid) <> filenode`,
    raw("SAVEPOINT pgdrain_snapshot"),
  ]);
  if (rewritten?.rowCount || !areUnchanged(fingerprints, tables, versions?.rows ?? [])) throw new SchemaChanged();
  return new Snapshot(tx);
}
