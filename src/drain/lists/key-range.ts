import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import type { Row } from "../../rows/row.ts";
import { rowReader } from "../../rows/select.ts";
import { onlyRange, type RowRange, type RowRanges, type SweepTarget } from "../sweep/ranges.ts";
import { entriesIn, type Heading, tableChanged } from "./key-list.ts";
import type { KeyPart, ListedKeys } from "./keys.ts";
import { atKeys, isListed, type Keys, locateKeys, lookUp } from "./listed-rows.ts";
import { closeKeys, isBackwards, openKeys, type Passes } from "./passes.ts";

/** The rows that a bulk job or a policy has listed. One that the guard keeps counts as skipped. */
export interface Listed extends Omit<SweepTarget, "ranges"> {
  readonly keys: ListedKeys;
  /** A row that no longer meets this is no longer meant. */
  readonly where: Sql;
}

export interface FoundRow extends Row {
  readonly position: number;
  /** The guard holds for it. */
  readonly isAllowed: boolean;
}

/** Cuts the keys into ranges, with one part of them in memory at a time. */
export class KeyRanges {
  readonly #listed: Listed;
  #part: KeyPart | undefined;

  constructor(listed: Listed) {
    this.#listed = listed;
  }

  /** The next `size` open keys of the pass, as far as they are alike and lie before `end`. undefined if it has none. */
  async next(passes: Passes, size: number, end = this.#listed.keys.count): Promise<KeyRange | undefined> {
    const { source, keys } = this.#listed;
    const isOpen = openKeys(passes);
    const positions: number[] = [];
    const entries: string[] = [];
    let heading: Heading | undefined;
    let { passed } = passes;
    for (; passed < end && entries.length < size; passed++) {
      const position = isBackwards(passes) ? keys.count - 1 - passed : passed;
      if (!isOpen(position)) continue;
      if (!this.#part?.keys[position - this.#part.first]) this.#part = await keys.partAt(position);
      heading ??= this.#part;
      if (this.#part.leafOid !== heading.leafOid || this.#part.filenode !== heading.filenode) break;
      positions.push(position);
      entries.push(this.#part.keys[position - this.#part.first] as string);
    }
    return heading && new KeyRange(this.#listed, locateKeys(source, heading, `{${entries}}`), positions, passed);
  }
}

/** The keys that a sweep has in hand, and the statements on their rows. */
export class KeyRange {
  /** What the pass has behind it after this range. */
  readonly end: number;
  readonly size: number;
  /** The one table that can have its rows, where it takes no look at them to tell. */
  readonly onlyTable: Table | undefined;
  readonly #listed: Listed;
  readonly #positions: readonly number[];
  readonly #keys: Keys;

  constructor(listed: Listed, keys: Keys, positions: readonly number[], end: number) {
    this.end = end;
    this.size = positions.length;
    this.#listed = listed;
    this.#positions = positions;
    this.#keys = keys;
    this.onlyTable = keys.physical;
  }

  /** Finds the rows of its keys, and closes the keys that have none. */
  async find(tx: Connection, passes: Passes): Promise<FoundRow[]> {
    const { source, guard } = this.#listed;
    const { physical, filenode, isDropped } = this.#keys;
    // The schema can be older than a rewrite, after which no ctid would find its row.
    if (filenode && physical && filenode !== (await tx.value(sql`SELECT pg_relation_filenode(${physical.oid}::oid)`)))
      throw tableChanged(source.table);
    const outputs = [raw("tableoid, ctid"), sql`(${guard.condition}) IS TRUE`];
    const found = isDropped ? [] : await tx.rows(this.rowsQuery(raw("true"), outputs));
    const read = rowReader(source);
    return this.keepFound(passes, found.splice(0)).map(({ position, values: [oid = "", ctid = "", isAllowed] }) =>
      Object.assign(read([oid, ctid]), { position, isAllowed: isAllowed === "t" }),
    );
  }

  /** A query for the keys that have a row which meets `where`. `keepFound` takes its result. */
  rowsQuery(where: Sql, outputs: Sql[] = []): Sql {
    return lookUp(this.#keys, where, [sql`(${this.#listed.where}) IS TRUE`, ...outputs]);
  }

  /** Gives the open keys whose rows are still meant, each with its outputs, and closes all others. */
  keepFound(passes: Passes, found: readonly string[][]): { position: number; values: string[] }[] {
    const isOpen = openKeys(passes);
    const open = found
      .map(([number, matches, ...values]) => ({
        position: this.#positions[Number(number) - 1] as number,
        matches,
        values,
      }))
      .filter(({ position }) => isOpen(position));
    const meant = open.filter(({ matches }) => matches === "t");
    passes.unmatched = (passes.unmatched ?? 0) + open.length - meant.length;
    const kept = new Set(meant.map(({ position }) => position));
    closeKeys(
      passes,
      this.#positions.filter((position) => !kept.has(position)),
    );
    return meant;
  }

  /** Where the rows of all its keys lie, if that is in this table. */
  placeIn(physical: Table): RowRange | undefined {
    return this.onlyTable === physical ? { where: atKeys(this.#keys), hasIndex: true, rows: this.size } : undefined;
  }

  /** The rows that its open keys have in one table. Moves `state` on in place. */
  target(
    physical: Table,
    passes: Passes,
    state: { isSwept?: boolean },
    following: RowRanges["following"],
  ): SweepTarget {
    const { where, guard } = this.#listed;
    const open = (): Keys => {
      const areOpen = this.#positions.map(openKeys(passes));
      if (!areOpen.includes(false)) return this.#keys;
      return { ...this.#keys, text: `{${entriesIn(this.#keys.text).filter((_, i) => areOpen[i])}}` };
    };
    const ranges = {
      ...onlyRange(physical, { where: atKeys(open()), hasIndex: true, rows: this.size }, state),
      following,
      get includes(): Sql {
        return isListed(open());
      },
    };
    return { ...this.#listed, ranges, guard: { ...guard, condition: sql`${where} AND ${guard.condition}` } };
  }
}
