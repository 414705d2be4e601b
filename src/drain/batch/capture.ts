import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows, hasDeleteTriggers, withPartitionedParents } from "../../catalog/tables.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, raw, type Sql, sql } from "../../db/sql.ts";
import { USUAL_LOCK_TIMEOUT } from "../../db/transaction.ts";
import { DrainError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { type Copy, copyToDelete, copyToUpdate, type SetColumns, setBy } from "../../rows/copies.ts";
import { goes, type Step } from "../../rows/level-query.ts";
import { insertRecords, printsAlike, wholeRow } from "../../rows/records.ts";
import type { RowSet } from "../../rows/row.ts";
import { storedRows, useExactText } from "../../rows/shape.ts";
import type { Walk } from "../../rows/walk.ts";
import { addTallies } from "../counts.ts";
import type { Counts } from "../types.ts";
import { Rollback } from "./rollback.ts";
import type { Batch } from "./types.ts";

/** For a record of this batch: what its shape is to say of the table, which the batch's locks keep as it is. */
const DEFINITION = raw(`
  SELECT jsonb_build_object('types', array_agg(format_type(atttypid, atttypmod) ORDER BY position),
    'numbers', array_agg(attnum ORDER BY position), 'uniqueIndexes', ARRAY(
      SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = (shape ->> 'oid')::oid AND indisunique ORDER BY 1))
  FROM jsonb_array_elements_text(shape -> 'columns') WITH ORDINALITY stored (name, position), LATERAL (
    SELECT atttypid, atttypmod, attnum FROM pg_attribute WHERE attrelid = (shape ->> 'oid')::oid AND attname = name::name OFFSET 0) a`);

/** Gives a batch's records their number, and by table the deleted rows among them. No row if the archive is closed. */
function sealStatement(archiveId: string): Sql {
  return catalog`
    WITH archive AS (
      UPDATE pgdrain.archives SET batches = batches + 1, written_at = clock_timestamp()
      WHERE id = ${archiveId} AND status = 'kept' RETURNING batches, written_at),
    numbered AS (
      UPDATE pgdrain.archive_rows SET (batch, written_at) = (TABLE archive), shape = shape || jsonb_strip_nulls((${DEFINITION}))
      WHERE archive_id = ${archiveId} AND batch IS NULL RETURNING shape, row_count)
    SELECT shape ->> 'label', sum(row_count) FROM archive LEFT JOIN numbered ON NOT shape ? 'update' GROUP BY 1`;
}

export interface OpenBatch extends Batch {
  /** Takes a copy of every row before it changes. */
  readonly capture?: Capture;
}

/** Writes one batch's rows to an archive, in that batch's transaction. No value leaves the server. */
export class Capture {
  readonly archiveId: string;
  readonly #graph: Graph;
  /** Each with the ids of the records that it has written. */
  readonly #copies = new Map<Copy, string[]>();
  /** A row counts once for each foreign key that may update it, also if it goes afterwards. */
  #mostUpdates: Record<string, number> = {};
  /** A trigger or hook may change other rows than the copied ones. */
  #runsCode = false;

  constructor(archiveId: string, graph: Graph) {
    this.archiveId = archiveId;
    this.#graph = graph;
  }

  /** Whether a walk's DELETE may copy this table's rows itself. It runs under the settings that the user's SQL expects. */
  copiesOnDelete(physical: Table): boolean {
    return wholeRow(physical).every(printsAlike);
  }

  /** Rows with nothing below them can do without, in a trial: `seal` rolls it back if `deleteAndScan` has missed one. */
  needsWalk({ changes, isTrial }: Batch): boolean {
    const isPlain = (physical: Table): boolean =>
      this.copiesOnDelete(physical) && !hasDeleteTriggers(physical) && this.#graph.foreignKeysTo(physical).length === 0;
    return (
      !isTrial || !changes.every(({ action, rows }) => action === "delete" && rows.physical && isPlain(rows.physical))
    );
  }

  /** Queues the copies of the rows that the walk has locked. None of them has changed yet. */
  async copy(tx: Connection, walk: Walk, isCopied: (step: Step) => boolean): Promise<void> {
    const locked = walk.found.filter((found) => goes(found) && !isCopied(found)).flatMap(({ sets }) => sets);
    const { blanked = [], going = [] } = Object.groupBy(locked, ({ table }) => (table.tombstone ? "blanked" : "going"));
    const deleted = [...Map.groupBy(going, ({ table }) => table)].map(([physical, sets]) => {
      const ctids = sets.flatMap((set) => set.ctids);
      return copyToDelete(physical, ctids, this.#canStay(physical));
    });
    this.#write(tx, [...deleted, ...(await this.#updatesOf(tx, walk, blanked))]);
  }

  /** Once the rows have changed: mends the copies of those whose change could not be foreseen. */
  async review(tx: Connection): Promise<void> {
    for (const [{ shape, mostRows, mend }, ids] of this.#copies) {
      if (!mend) continue;
      if (ids.length === 0) await tx.flush();
      const end = useExactText(tx);
      const insert = insertRecords(this.archiveId, { shape, mostRows, ...mend(storedRows({ shape, ids })) });
      tx.queue(sql`WITH old AS (DELETE FROM pgdrain.archive_rows WHERE id = ANY (${ids}::int8[])) ${insert}`);
      end();
    }
  }

  /**
   * Holds the copies against the server's counts, and gives the batch its number. That locks the archive's row until
   * the commit, so the numbers follow the commits of all workers. `emptied` has the tables that it dropped or truncated.
   */
  async seal(tx: Connection, counts: Counts, emptied: string[]): Promise<void> {
    tx.set("lock_timeout", 5_000);
    const [sealed] = await tx.all([sealStatement(this.archiveId), USUAL_LOCK_TIMEOUT]);
    if (!sealed?.rowCount) {
      const problem = "Its archive has been restored or dropped, so it may delete no more.";
      throw new DrainError("refused", "archive_closed", `${problem} Make a new request if the rows should go.`);
    }
    const unarchived = this.#unarchived(counts, sealed.rows, emptied);
    if (Object.keys(unarchived).length + emptied.length === 0) return;
    await tx.rows(sql`
      UPDATE pgdrain.archives SET unarchived_by_table = pgdrain.add_tallies(unarchived_by_table, ${JSON.stringify(unarchived)}::jsonb),
        emptied_tables = ARRAY(SELECT DISTINCT unnest(emptied_tables || ${emptied}::text[]) ORDER BY 1)
      WHERE id = ${this.archiveId}`);
  }

  #write(tx: Connection, copies: readonly Copy[]): void {
    if (copies.length === 0) return;
    this.#runsCode ||= this.#graph.runsCode(withPartitionedParents(copies.map(({ physical }) => physical)));
    // With no schema in the path, a regclass is written with its own.
    const end = useExactText(tx, { search_path: "pg_catalog" });
    for (const copy of copies) {
      const ids: string[] = [];
      this.#copies.set(copy, ids);
      tx.queue(sql`${insertRecords(this.archiveId, copy)} RETURNING id`, ({ rows }) => ids.push(...rows.flat()));
    }
    end();
  }

  /** `copies` has, by table, the deleted rows that the archive has from this batch. `emptied` have lost their counts. */
  #unarchived(
    { deletedByTable, updatedByTable }: Counts,
    copies: string[][],
    emptied: string[],
  ): Record<string, number> {
    const copied = Object.fromEntries(copies.flatMap(([label, rows]) => (label ? [[label, -Number(rows)]] : [])));
    const deleted = Object.entries(addTallies(deletedByTable, copied)).filter(([label]) => !emptied.includes(label));
    const updated = Object.entries(updatedByTable)
      .map(([label, rows]): [string, number] => [label, rows - (this.#mostUpdates[label] ?? 0)])
      .filter(([, rows]) => rows > 0);
    const [wrong] = [...deleted, ...updated].find(([, rows]) => rows < 0 || (rows > 0 && !this.#runsCode)) ?? [];
    if (wrong === undefined)
      return addTallies(Object.fromEntries(deleted.filter(([, rows]) => rows > 0)), Object.fromEntries(updated));
    throw new Rollback("bypassed", { finding: finding("archive_bypassed", { table: wrong }) });
  }

  #canStay(physical: Table): boolean {
    return canKeepRows(physical) || this.#graph.belowTriggers.has(physical);
  }

  /** A row that stays is copied once, however many of its foreign keys are set. */
  async #updatesOf(tx: Connection, walk: Walk, blanked: readonly RowSet[]): Promise<Copy[]> {
    const staying = new Map<string, { table: Table; ctid: string; foreignKeys: Set<ForeignKey> }>();
    for (const { table, ctids } of blanked) {
      this.#mostUpdates = addTallies(this.#mostUpdates, { [table.label]: ctids.length });
      for (const ctid of ctids) staying.set(table.oid + ctid, { table, ctid, foreignKeys: new Set() });
    }
    for (const [{ foreignKey, rows, sets, count }] of walk.updates) {
      this.#mostUpdates = addTallies(this.#mostUpdates, { [rows.source.table.label]: count });
      for (const { table, ctids } of sets)
        for (const ctid of ctids.filter((each) => !walk.deletes({ table, ctid: each }))) {
          const row = staying.get(table.oid + ctid) ?? { table, ctid, foreignKeys: new Set() };
          row.foreignKeys.add(foreignKey as ForeignKey);
          staying.set(table.oid + ctid, row);
        }
    }
    const alike = Map.groupBy(staying.values(), ({ table, ctid, foreignKeys }) =>
      [table.oid, walk.has({ table, ctid }), ...[...foreignKeys].map(({ id }) => id)].join(),
    );
    const copies: Copy[] = [];
    for (const rows of alike.values()) {
      const { table, ctid, foreignKeys } = rows[0] as (typeof rows)[number];
      const groups: SetColumns[] = [];
      for (const foreignKey of foreignKeys) groups.push(await setBy(tx, foreignKey));
      // Each blanked column goes back by itself, unless the application has changed it since.
      if (walk.has({ table, ctid }))
        groups.push(...(table.tombstone ?? []).map(({ column }) => ({ columns: [column] })));
      const canStay = [...foreignKeys].some(({ parent }) => parent.physicalTables.some((each) => this.#canStay(each)));
      const ctids = rows.map((row) => row.ctid);
      copies.push(copyToUpdate(table, ctids, groups, canStay));
    }
    return copies;
  }
}
