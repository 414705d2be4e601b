import type { Schema } from "../../catalog/load.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { condition, raw, type Sql, sql } from "../../db/sql.ts";
import type { Row } from "../../rows/row.ts";
import { rowReader, type Selection } from "../../rows/select.ts";
import { addTallies } from "../counts.ts";
import { entriesIn } from "../lists/key-list.ts";
import { atKeys, isListed, type Keys, keysOn, listedTable, lookUp } from "../lists/listed-rows.ts";
import { onlyRange, type SweepTarget } from "../sweep/ranges.ts";
import type { BulkKeys, KeyPart } from "./keys.ts";
import { closeKeys, isBackwards, openKeys, type Passes } from "./passes.ts";

/** Many rows of one table, to delete as one job. */
export interface BulkJob {
  /** As in SQL. */
  readonly table: string;
  readonly keys: BulkKeys;
  /** A listed row that no longer meets this is no longer meant. */
  readonly where?: string;
  /** Stands in for the table's guard, where it has none. */
  readonly guard?: string;
}

export const MOST_RANGE_KEYS = 10_000;

/** A range's keys: their positions in the job, and their text as `keysOf` gives it. */
type RangeKeys = Omit<KeyPart, "first" | "keys"> & { readonly positions: readonly number[]; readonly text: string };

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
    const [positions, entries]: [number[], string[]] = [[], []];
    let [passed, part, heading] = [passes.passed, this.#part, undefined as KeyPart | undefined];
    for (; passed < end && entries.length < size; passed++) {
      const position = isBackwards(passes) ? keys.count - 1 - passed : passed;
      if (!isOpen(position)) continue;
      if (!part?.keys[position - part.first]) part = await keys.partAt(position);
      heading ??= part;
      if (part.leafOid !== heading.leafOid || part.filenode !== heading.filenode) break;
      positions.push(position);
      entries.push(part.keys[position - part.first] as string);
    }
    this.#part = part;
    if (!heading) return undefined;
    const { columns, leafOid, filenode } = heading;
    return new KeyRange(
      this.#schema,
      this.#job,
      { columns, leafOid, filenode, positions, text: `{${entries}}` },
      passed,
    );
  }
}

/** The keys that a job has in hand, and the statements on their rows. */
export class KeyRange {
  /** What the pass has behind it after this range. */
  readonly end: number;
  readonly size: number;
  readonly #schema: Schema;
  readonly #keys: RangeKeys;
  readonly #where: Sql;
  readonly #guard: string | undefined;
  readonly #leaf: Table | undefined;

  constructor(schema: Schema, job: BulkJob, keys: RangeKeys, end: number) {
    this.end = end;
    this.size = keys.positions.length;
    this.#schema = schema;
    this.#keys = keys;
    this.#where = condition(job.where);
    this.#guard = schema.parentSettings?.where ?? job.guard;
    this.#leaf = schema.graph.root.physicalTables.find(({ oid }) => oid === keys.leafOid);
  }

  /** The one table that can have its rows, where it takes no look at them to tell. */
  get onlyTable(): Table | undefined {
    const [first, second] = this.#schema.graph.root.physicalTables;
    if (this.#keys.filenode) return undefined;
    return this.#keys.leafOid || second ? this.#leaf : first;
  }

  /** Finds the rows of its keys, and closes the keys that have none. */
  async find(tx: Connection, passes: Passes): Promise<FoundRow[]> {
    const { root } = this.#schema.graph;
    const { leafOid } = this.#keys;
    const isThere = !leafOid || (await listedTable(tx, root, { ...this.#keys, leafOid }));
    const outputs = [raw("tableoid, ctid"), sql`${this.#tableGuard} IS TRUE`];
    const found = isThere ? await tx.rows(this.rowsQuery(raw("true"), outputs)) : [];
    const read = rowReader(root);
    return this.keepFound(passes, found.splice(0)).map(([number, , oid = "", ctid = "", isAllowed]) => {
      const position = this.#keys.positions[Number(number) - 1] as number;
      return Object.assign(read([oid, ctid]), { position, isAllowed: isAllowed === "t" });
    });
  }

  /** Closes all its keys but those of these rows. */
  keepOnly(passes: Passes, rows: readonly { position: number }[]): void {
    const kept = new Set(rows.map(({ position }) => position));
    const gone = this.#keys.positions.filter((position) => !kept.has(position));
    closeKeys(passes, gone);
  }

  /** The rows that its open keys have in one table. Moves `state` on in place. */
  target(physical: Table, passes: Passes, state?: { isSwept?: boolean }): SweepTarget {
    const { graph } = this.#schema;
    const open = (): Keys => {
      const areOpen = this.#keys.positions.map(openKeys(passes));
      if (!areOpen.includes(false)) return this.#listed();
      return this.#listed(`{${entriesIn(this.#keys.text).filter((_, i) => areOpen[i])}}`);
    };
    const ranges = {
      ...onlyRange(physical, { where: atKeys(open()), hasIndex: true, rows: this.size }, state),
      get includes(): Sql {
        return isListed(open());
      },
    };
    const condition = sql`${this.#where} AND ${this.#tableGuard}`;
    return { source: graph.root, ranges, guard: { condition, text: this.#guard ?? "it is on the list" } };
  }

  /** Its rows in one table, whether or not the guard lets them go. */
  rowsIn(physical: Table): Selection {
    return this.#among(physical, atKeys(this.#listed()));
  }

  /** A query for the keys that have a row which meets `where`. `keepFound` takes its result. */
  rowsQuery(where: Sql, outputs: Sql[] = []): Sql {
    const rows = { source: this.#schema.graph.root, physical: this.#leaf, where };
    return lookUp(this.#listed(), rows, [sql`${this.#where} IS TRUE`, ...outputs]);
  }

  /** Gives the rows that are still meant, and closes all other keys. */
  keepFound(passes: Passes, found: readonly string[][]): string[][] {
    const positionOf = ([number]: string[]): number => this.#keys.positions[Number(number) - 1] as number;
    const isOpen = openKeys(passes);
    const open = found.filter((row) => isOpen(positionOf(row)));
    const meant = open.filter(([, matches]) => matches === "t");
    passes.unmatched = (passes.unmatched ?? 0) + open.length - meant.length;
    this.keepOnly(
      passes,
      meant.map((row) => ({ position: positionOf(row) })),
    );
    return meant;
  }

  #among(physical: Table | undefined, where: Sql): Selection {
    return { source: this.#schema.graph.root, physical, where: sql`${where} AND ${this.#where}` };
  }

  #listed(text = this.#keys.text): Keys {
    return keysOn(this.#leaf ?? this.#schema.graph.root.table, this.#keys, text);
  }

  get #tableGuard(): Sql {
    return condition(this.#guard);
  }
}

/** Puts the keys before `end` behind the pass. Of their rows that stay, it counts those that the table's guard keeps. */
export function passKeys(passes: Passes, end: number, staying: readonly FoundRow[]): void {
  const kept = staying.filter(({ isAllowed }) => !isAllowed).length;
  if (kept > 0) passes.skippedByKey = addTallies(passes.skippedByKey, { guard_fails: kept });
  passes.passed = end;
}
