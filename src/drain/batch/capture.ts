import { equalsText } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows, hasDeleteTriggers, withPartitionedParents } from "../../catalog/tables.ts";
import type { Column, ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { USUAL_LOCK_TIMEOUT } from "../../db/transaction.ts";
import { DrainError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { goes, type Step } from "../../rows/level-query.ts";
import { valuesSetBy } from "../../rows/new-values.ts";
import {
  type Contents,
  columnsBesides,
  insertRecords,
  keyBesides,
  printsAlike,
  shapeOf,
  storedValue,
} from "../../rows/records.ts";
import { atCtids, CTID, identityOf } from "../../rows/row.ts";
import { type Shape, storedRows, useExactText } from "../../rows/shape.ts";
import type { Walk } from "../../rows/walk.ts";
import { addTallies } from "../counts.ts";
import type { Counts } from "../types.ts";
import { Rollback } from "./rollback.ts";
import type { Batch } from "./types.ts";

type Update = NonNullable<Shape["update"]>;

interface Copy extends Contents {
  readonly physical: Table;
  /** A trigger may keep its rows as they are. */
  readonly isDoubtful?: boolean;
  /** The ids of the records that it has written. */
  readonly records: string[];
}

/** With no schema in the path, a regclass is written with its own. */
const QUALIFIED = { search_path: "pg_catalog" };

const namesOf = (columns: readonly Column[]): string[] => columns.map(({ name }) => name);
const stored = (position: number): string => `pgdrain_values[${position + 1}]`;

function copyOf(physical: Table, ctids: readonly string[], columns: readonly Column[], update?: Update): Copy {
  const from = sql`ONLY ${raw(physical.sqlName)} WHERE ${atCtids(ctids)}`;
  const shape = shapeOf(physical, columns, update);
  return { physical, shape, values: columns.map(storedValue), from, mostRows: ctids.length, records: [] };
}

/** A trigger can keep a row, and with it the rows below. An update that did not happen has left its row's ctid in place. */
function withoutKeptRows({ physical, shape, values, mostRows }: Copy, rows: Sql): Contents {
  const matches = (shape.update ? [CTID] : identityOf(physical)).map((column) =>
    equalsText(column, raw(stored(shape.columns.indexOf(column.name)))),
  );
  const from = sql`${rows} stored WHERE NOT EXISTS (SELECT FROM ONLY ${raw(physical.sqlName)} WHERE ${join(matches, " AND ")})`;
  return { shape, values: values.map((_, i) => stored(i)), from, mostRows };
}

/** Writes one batch's rows to an archive, in that batch's transaction. No value leaves the server. */
export class Capture {
  readonly archiveId: string;
  readonly #graph: Graph;
  readonly #copies: Copy[] = [];
  /** A row counts once for each foreign key that may update it, also if it goes afterwards. */
  #mostUpdates: Record<string, number> = {};

  constructor(archiveId: string, graph: Graph) {
    this.archiveId = archiveId;
    this.#graph = graph;
  }

  /** Whether a walk's DELETE may copy this table's rows itself. It runs under the settings that the user's SQL expects. */
  copiesOnDelete(physical: Table): boolean {
    return physical.columns.every(printsAlike);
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
    for (const [physical, sets] of Map.groupBy(locked, ({ table }) => table)) {
      const isDoubtful = this.#canStay(physical);
      const place = isDoubtful && identityOf(physical).includes(CTID) ? [CTID] : [];
      const ctids = sets.flatMap((set) => set.ctids);
      this.#copies.push({ ...copyOf(physical, ctids, [...physical.columns, ...place]), isDoubtful });
    }
    await this.#planUpdates(tx, walk);
    if (this.#copies.length === 0) return;
    const end = useExactText(tx, QUALIFIED);
    for (const copy of this.#copies)
      tx.queue(sql`${insertRecords(this.archiveId, copy)} RETURNING id`, ({ rows }) =>
        copy.records.push(...rows.flat()),
      );
    end();
  }

  /** Once the rows have changed: takes those that a trigger has kept out of the copies. */
  async review(tx: Connection): Promise<void> {
    for (const copy of this.#copies.filter(({ isDoubtful }) => isDoubtful)) {
      if (copy.records.length === 0) await tx.flush();
      const isOld = sql`id = ANY (${copy.records}::int8[])`;
      const end = useExactText(tx);
      const insert = insertRecords(this.archiveId, withoutKeptRows(copy, storedRows(copy.shape, isOld)));
      tx.queue(sql`WITH old AS (DELETE FROM pgdrain.archive_rows WHERE ${isOld}) ${insert}`);
      end();
    }
  }

  /**
   * Holds the copies against the server's counts, and gives the batch its number. That locks the archive's row until
   * the commit, so the numbers follow the commits of all workers.
   */
  async seal(tx: Connection, counts: Counts): Promise<void> {
    const { archiveId } = this;
    tx.set("lock_timeout", 5_000);
    const seal = sql`
      WITH archive AS (
        UPDATE pgdrain.archives SET batches = batches + 1, written_at = now() WHERE id = ${archiveId} AND status = 'kept' RETURNING batches),
      numbered AS (
        UPDATE pgdrain.archive_rows SET batch = (TABLE archive) WHERE archive_id = ${archiveId} AND batch IS NULL RETURNING shape, row_count)
      SELECT shape ->> 'label', sum(row_count) FROM archive LEFT JOIN numbered ON NOT shape ? 'update' GROUP BY 1`;
    const [sealed] = await tx.all([seal, USUAL_LOCK_TIMEOUT]);
    if (!sealed?.rowCount) {
      const problem = "Its archive has been restored or dropped, so it may delete no more.";
      throw new DrainError("refused", "archive_closed", `${problem} Make a new request if the rows should go.`);
    }
    const unarchived = this.#unarchived(counts, sealed.rows);
    if (Object.keys(unarchived).length === 0) return;
    await tx.rows(sql`
      UPDATE pgdrain.archives SET unarchived_by_table = pgdrain.add_tallies(unarchived_by_table, ${JSON.stringify(unarchived)}::jsonb)
      WHERE id = ${archiveId}`);
  }

  /** `copies` has, by table, the deleted rows that the archive has from this batch. */
  #unarchived({ deletedByTable, updatedByTable }: Counts, copies: string[][]): Record<string, number> {
    const copied = copies.map(([label, rows]) => (label ? { [label]: -Number(rows) } : {}));
    const deleted = Object.entries(addTallies(deletedByTable, ...copied));
    const updated = Object.entries(updatedByTable)
      .map(([label, rows]): [string, number] => [label, rows - (this.#mostUpdates[label] ?? 0)])
      .filter(([, rows]) => rows > 0);
    const hasCode = this.#graph.runsCode(withPartitionedParents(this.#copies.map(({ physical }) => physical)));
    const [wrong] = [...deleted, ...updated].find(([, rows]) => rows < 0 || (rows > 0 && !hasCode)) ?? [];
    if (wrong === undefined)
      return addTallies(Object.fromEntries(deleted.filter(([, rows]) => rows > 0)), Object.fromEntries(updated));
    throw new Rollback("bypassed", { finding: finding("archive_bypassed", { table: wrong }) });
  }

  #canStay(physical: Table): boolean {
    return canKeepRows(physical) || this.#graph.belowTriggers.has(physical);
  }

  /** A row that stays is copied once, however many of its foreign keys are set. */
  async #planUpdates(tx: Connection, walk: Walk): Promise<void> {
    const staying = new Map<string, { table: Table; ctid: string; foreignKeys: Set<ForeignKey> }>();
    for (const [{ foreignKey, rows, sets, count }] of walk.updates) {
      this.#mostUpdates = addTallies(this.#mostUpdates, { [rows.source.table.label]: count });
      for (const { table, ctids } of sets)
        for (const ctid of ctids.filter((each) => !walk.has({ table, ctid: each }))) {
          const row = staying.get(table.oid + ctid) ?? { table, ctid, foreignKeys: new Set() };
          row.foreignKeys.add(foreignKey as ForeignKey);
          staying.set(table.oid + ctid, row);
        }
    }
    const alike = Map.groupBy(staying.values(), ({ table, foreignKeys }) =>
      [table.oid, ...[...foreignKeys].map(({ id }) => id)].join(),
    );
    for (const rows of alike.values()) {
      const { table, foreignKeys } = rows[0] as (typeof rows)[number];
      const newValues = await valuesSetBy(tx, [...foreignKeys]);
      const set = table.columns.filter(({ name }) => newValues.has(name));
      const key = keyBesides(table, set);
      const references = [...foreignKeys].map(({ setColumns }) => namesOf(setColumns));
      const copy = copyOf(
        table,
        rows.map(({ ctid }) => ctid),
        [...(key ?? [CTID, ...columnsBesides(table, set)]), ...set],
        { set: namesOf(set), references, hasKey: key !== undefined },
      );
      const parents = [...foreignKeys].flatMap(({ parent }) => parent.physicalTables);
      this.#copies.push({
        ...copy,
        isDoubtful: !key && parents.some((physical) => this.#canStay(physical)),
        values: [...copy.values, ...set.map(({ name }) => newValues.get(name) as string)],
      });
    }
  }
}
