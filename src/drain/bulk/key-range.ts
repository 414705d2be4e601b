import { from, fromPhysical } from "../../catalog/expressions.ts";
import type { Schema } from "../../catalog/load.ts";
import type { Column, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { condition, raw, type Sql, sql } from "../../db/sql.ts";
import { keyWith } from "../../rows/parent.ts";
import { atRows, type Row } from "../../rows/row.ts";
import { rowReader } from "../../rows/select.ts";
import { type RowKey, tableChanged } from "../lists/key-list.ts";
import { columnsOf, isListed, type Keys, lookup } from "../lists/listed-rows.ts";
import type { RowRange } from "../sweep/ranges.ts";
import type { BulkKeys, KeyPart } from "./keys.ts";
import { closeKeys, isBackwards, openKeys, type Passes } from "./passes.ts";

/** Many rows of one table, to delete as one job. */
export interface BulkJob {
  /** As in SQL. */
  readonly table: string;
  readonly keys: BulkKeys;
  /** A listed row that no longer meets this is no longer meant. */
  readonly where?: string;
}

export const MOST_RANGE_KEYS = 10_000;

interface Entry {
  readonly position: number;
  readonly key: RowKey;
}

export interface FoundRow extends Row {
  readonly position: number;
  /** The table's guard holds for it. */
  readonly isAllowed: boolean;
}

/** Cuts a job's keys into ranges, with one part of them in memory at a time. */
export class KeyRanges {
  readonly #schema: Schema;
  readonly #job: BulkJob;
  #part: KeyPart | undefined;

  constructor(schema: Schema, job: BulkJob) {
    this.#schema = schema;
    this.#job = job;
  }

  /** The next `size` open keys of the pass, as far as they are alike and lie before `end`. undefined if it has none. */
  async next(passes: Passes, size: number, end = this.#job.keys.count): Promise<KeyRange | undefined> {
    const { keys } = this.#job;
    const isOpen = openKeys(passes);
    const entries: Entry[] = [];
    let [passed, part, heading] = [passes.passed, this.#part, undefined as KeyPart | undefined];
    for (; passed < end && entries.length < size; passed++) {
      const position = isBackwards(passes) ? keys.count - 1 - passed : passed;
      if (!isOpen(position)) continue;
      if (!part?.keys[position - part.first]) part = await keys.partAt(position);
      heading ??= part;
      if (part.leafOid !== heading.leafOid || part.filenode !== heading.filenode) break;
      entries.push({ position, key: part.keys[position - part.first] as RowKey });
    }
    this.#part = part;
    return heading && new KeyRange(this.#schema, this.#job, heading, entries, passed);
  }
}

/** The keys that a job has in hand, and the statements on their rows. */
export class KeyRange {
  /** What the pass has behind it after this range. */
  readonly end: number;
  readonly #schema: Schema;
  readonly #heading: Omit<KeyPart, "keys">;
  readonly #entries: readonly Entry[];
  readonly #where: Sql;
  readonly #leaf: Table | undefined;

  constructor(schema: Schema, job: BulkJob, { keys: _, ...heading }: KeyPart, entries: readonly Entry[], end: number) {
    this.end = end;
    this.#schema = schema;
    this.#heading = heading;
    this.#entries = entries;
    this.#where = condition(job.where);
    this.#leaf = schema.graph.root.physicalTables.find(({ oid }) => oid === heading.leafOid);
  }

  /** Finds the rows of its keys, and closes the keys that have none. */
  async find(tx: Connection, passes: Passes): Promise<FoundRow[]> {
    const rows = (await this.#isTableThere(tx)) ? await this.#rows(tx) : [];
    this.keepOnly(passes, rows);
    return rows;
  }

  /** Closes all its keys but those of these rows. */
  keepOnly(passes: Passes, rows: readonly { position: number }[]): void {
    const kept = new Set(rows.map(({ position }) => position));
    closeKeys(
      passes,
      this.#entries.flatMap(({ position }) => (kept.has(position) ? [] : position)),
    );
  }

  /** For a statement on the job's table: the row has one of the range's open keys, and may go. */
  guard(passes: Passes): Sql {
    const isOpen = openKeys(passes);
    const keys = asArrays(this.#entries.filter(({ position }) => isOpen(position)));
    return sql`${isListed(this.#columns, keys, this.#heading.filenode)} AND ${this.#where} AND ${this.#tableGuard}`;
  }

  /** A query for the keys that have a row which meets `where`. `readStaying` takes its result. */
  staying(where: Sql): Sql {
    return this.#query(raw("pgdrain_position"), raw(""), where);
  }

  readStaying(rows: readonly string[][]): Entry[] {
    return rows.map(([number]) => this.#entries[Number(number) - 1] as Entry);
  }

  async #rows(tx: Connection): Promise<FoundRow[]> {
    const outputs = sql`tableoid, ctid, (${this.#tableGuard}) IS TRUE`;
    const found = await tx.rows(this.#query(raw("pgdrain_position, pgdrain_found.*"), outputs, raw("true")));
    const read = rowReader(this.#schema.graph.root);
    return found.splice(0).map(([number, oid = "", ctid = "", isAllowed]) => {
      const { position } = this.#entries[Number(number) - 1] as Entry;
      return Object.assign(read([oid, ctid]), { position, isAllowed: isAllowed === "t" });
    });
  }

  #query(outputs: Sql, rowOutputs: Sql, where: Sql): Sql {
    const { root } = this.#schema.graph;
    const { table, matches } = lookup(this.#columns, asArrays(this.#entries));
    return sql`
      SELECT ${outputs} FROM ${table}, LATERAL (
        SELECT ${rowOutputs} FROM ${this.#leaf ? fromPhysical(this.#leaf, root) : from(root)}
        WHERE ${matches} AND (${this.#where} AND ${where}) IS TRUE OFFSET 0) pgdrain_found`;
  }

  /** A partition that has been dropped has taken its rows with it. Throws if the rows may be somewhere else. */
  async #isTableThere(tx: Connection): Promise<boolean> {
    const { table } = this.#schema.graph.root;
    const { leafOid, filenode } = this.#heading;
    if (leafOid && !this.#leaf && table.kind === "partitioned") return false;
    const isRewritten = filenode && filenode !== (await tx.value(sql`SELECT pg_relation_filenode(${leafOid}::oid)`));
    if (isRewritten || (leafOid && !this.#leaf)) throw tableChanged(table);
    return true;
  }

  get #columns(): readonly Column[] {
    if (this.#leaf) return columnsOf(this.#leaf, this.#heading);
    const { columns } = this.#heading;
    const key = keyWith(this.#schema.graph.root.table, columns);
    return key.toSorted((one, other) => columns.indexOf(one.name) - columns.indexOf(other.name));
  }

  get #tableGuard(): Sql {
    return condition(this.#schema.parentSettings?.where);
  }
}

function asArrays(entries: readonly Entry[]): Keys {
  return (column) => sql`${entries.map(({ key }) => key[column])}::text[]`;
}

/** Where a sweep of one physical table is to look. */
export function placeOf(rows: readonly FoundRow[], physical: Table): RowRange {
  return { where: atRows(rows.filter(({ table, isAllowed }) => table === physical && isAllowed)), hasIndex: true };
}

/** The rows that the table's guard keeps, as a tally. */
export function guardedRows(rows: readonly FoundRow[]): Record<string, number> {
  const kept = rows.filter(({ isAllowed }) => !isAllowed).length;
  return kept > 0 ? { guard_fails: kept } : {};
}
