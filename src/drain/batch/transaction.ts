import { uniqueKeys } from "../../catalog/indexes.ts";
import type { Schema } from "../../catalog/load.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { isRejection, messageOf } from "../../db/errors.ts";
import { raw, type Sql } from "../../db/sql.ts";
import { beginScript, DEFAULT_LIMITS } from "../../db/transaction.ts";
import { refusal } from "../../errors.ts";
import { TRACK_COUNTS_OFF } from "../../preflight/schema-findings.ts";
import { SchemaChanged } from "../../rows/select.ts";
import type { Delivery } from "../types.ts";
import { Miss } from "./miss.ts";
import { type Changes, Counters } from "./tuple-counters.ts";

/** How long one statement of a batch may take, in milliseconds. */
export const PATIENCE = {
  /** For a page that is only expected to fit: cut off early, before it has written much. */
  trying: 200,
  /** For rows that were counted. Under the default deadlock_timeout, so that no deadlock check finds us waiting. */
  counted: 750,
  /** For one row that has been emptied and cannot be split further. */
  lastResort: 60_000,
} as const;
export type Patience = keyof typeof PATIENCE;

const countersOf = new WeakMap<Schema, Counters>();

/** One transaction of a drain, from its BEGIN to the checks before its COMMIT. */
export class BatchTransaction {
  readonly tx: Connection;
  readonly deliveries: Delivery[] = [];
  /** Time spent changing rows, without the round trips: the part that grows with the page. */
  workMs = 0;
  backendPid = 0;
  #id: string | undefined;
  readonly #schema: Schema;
  readonly #counters: Counters;
  readonly #hookedRows = new Map<Table, number>();
  readonly #patience: Patience;
  #baseline: string[][] = [];
  #roundTripMs = 0;

  constructor(tx: Connection, schema: Schema, patience: Patience) {
    this.tx = tx;
    this.#schema = schema;
    this.#patience = patience;
    this.#counters = countersOf.get(schema) ?? new Counters(schema.graph);
    countersOf.set(schema, this.#counters);
  }

  async open(): Promise<void> {
    const begin = beginScript("READ COMMITTED", { ...DEFAULT_LIMITS, statementMs: PATIENCE[this.#patience] });
    const startedAt = performance.now();
    const results = await this.tx.script(
      `${begin}; SELECT pg_backend_pid(), current_setting('track_counts'); ${this.#counters.query}`,
    );
    this.#roundTripMs = performance.now() - startedAt;
    const [[[pid, tracksCounts] = []] = [], baseline = []] = results.slice(-2);
    if (tracksCounts !== "on") throw refusal("drain", [TRACK_COUNTS_OFF]);
    this.backendPid = Number(pid);
    this.#baseline = baseline;
  }

  /** Runs a DELETE or UPDATE, and gives the number of rows that it changed directly. */
  async change(statement: Sql): Promise<number> {
    // A long statement outlasts the deadlock check of whoever waits for it, so it must not be found waiting itself.
    if (this.#patience === "lastResort") await this.tx.script("SET LOCAL lock_timeout = 1");
    const startedAt = performance.now();
    const rows = await this.tx.change(statement);
    this.workMs += Math.max(0, performance.now() - startedAt - this.#roundTripMs);
    return rows;
  }

  noteHooked(leaf: Table, rows: number): void {
    this.#hookedRows.set(leaf, (this.#hookedRows.get(leaf) ?? 0) + rows);
  }

  /** Checks what the batch did. Its locks keep the tables as they are, so a schema that is unchanged now stays so. */
  async close(mostRows: number): Promise<Changes> {
    const results = await this.tx
      .script(`
      SET CONSTRAINTS ALL IMMEDIATE;
      SET LOCAL statement_timeout = ${DEFAULT_LIMITS.statementMs};
      SELECT pg_current_xact_id_if_assigned(), (${this.#schema.graph.fingerprintQuery});
      ${this.#counters.query}`)
      .catch((error) => {
        // A deferred check judges a state halfway, and may well accept these rows going together with their parent.
        throw isRejection(error) ? new Miss("violation", { message: messageOf(error) }) : error;
      });
    const [[[transactionId, fingerprint] = []] = [], counters = []] = results.slice(-2);
    if (fingerprint !== this.#schema.fingerprint) throw new SchemaChanged();
    this.#id = transactionId ?? undefined;

    const changes = this.#counters.difference(this.#baseline, counters);
    if (changes.rows > mostRows) {
      const problem = `Deleting one row changes ${changes.rows} rows, through triggers, hooks or ON UPDATE actions, and a batch may change ${mostRows}.`;
      throw new Miss("overflow", {
        finding: { code: "batch_too_small", severity: "error", problem, remedy: "Raise batchSize." },
      });
    }
    this.#checkHooks(changes);
    return changes;
  }

  /** Undefined while it has written nothing. An observer may write after the batch is closed. */
  async id(): Promise<string | undefined> {
    return this.#id ?? this.tx.value(raw("SELECT pg_current_xact_id_if_assigned()"));
  }

  /** A row that arrived after the survey, or that a trigger deleted or kept, must not get past its hook. */
  #checkHooks({ deletedByTable, deletedByOid }: Changes): void {
    for (const leaf of this.#schema.graph.hookedLeaves) {
      const deleted = Math.min(deletedByOid.get(leaf.oid) ?? 0, deletedByTable[leaf.label] ?? 0);
      const hooked = this.#hookedRows.get(leaf) ?? 0;
      if (deleted === hooked) continue;
      const problem = `${deleted} rows of ${leaf.label} went in a batch whose hooks were given ${hooked}.`;
      const remedy =
        uniqueKeys(leaf).length > 0
          ? "A trigger or another hook deletes or keeps rows there: describe that with links instead."
          : "Give the table a primary key if a hook updates its rows; if a trigger deletes them, use links instead.";
      throw new Miss("overflow", { finding: { code: "hook_bypassed", severity: "error", problem, remedy } });
    }
  }
}
