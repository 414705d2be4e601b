import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import type { Row } from "../../rows/row.ts";
import { rowReader } from "../../rows/select.ts";
import { onlyRange, type SweepTarget } from "../sweep/ranges.ts";
import { type Heading, tableChanged } from "./key-list.ts";
import type { KeyPart, ListedKeys } from "./keys.ts";
import { atKeys, isListed, type Keys, locateKeys, lookUp } from "./listed-rows.ts";
import { closeKeys, isBackwards, openKeys, type Passes } from "./passes.ts";

/** The rows that a bulk job or a policy has listed. One that the guard keeps counts as skipped. */
export interface Listed extends Omit<SweepTarget, "ranges"> {
  readonly keys: ListedKeys;
  /** A row that no longer meets this is no longer meant. */
  readonly where: Sql;
}

interface Key {
  readonly position: number;
  readonly entry: string;
}

export interface FoundRow extends Row, Key {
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
    const { keys } = this.#listed;
    const isOpen = openKeys(passes);
    const taken: Key[] = [];
    let heading: Heading | undefined;
    let { passed } = passes;
    for (; passed < end && taken.length < size; passed++) {
      const position = isBackwards(passes) ? keys.count - 1 - passed : passed;
      if (!isOpen(position)) continue;
      if (!this.#part?.keys[position - this.#part.first]) this.#part = await keys.partAt(position);
      heading ??= this.#part;
      if (this.#part.leafOid !== heading.leafOid || this.#part.filenode !== heading.filenode) break;
      taken.push({ position, entry: this.#part.keys[position - this.#part.first] as string });
    }
    return heading && new KeyRange(this.#listed, heading, taken, passed);
  }
}

const textOf = (keys: readonly Key[]): string => `{${keys.map(({ entry }) => entry)}}`;

/** The keys that a sweep has in hand, and the statements on their rows. */
export class KeyRange {
  /** What the pass has behind it after this range. */
  readonly end: number;
  readonly size: number;
  /** The one table that can have its rows, where it takes no look at them to tell. */
  readonly onlyTable: Table | undefined;
  readonly #listed: Listed;
  readonly #taken: readonly Key[];
  readonly #keys: Keys;

  constructor(listed: Listed, heading: Heading, taken: readonly Key[], end: number) {
    this.end = end;
    this.size = taken.length;
    this.#listed = listed;
    this.#taken = taken;
    this.#keys = locateKeys(listed.source, heading, textOf(taken));
    this.onlyTable = heading.filenode ? undefined : this.#keys.physical;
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
    return this.keepFound(passes, found.splice(0)).map(({ key, values: [oid = "", ctid = "", isAllowed] }) =>
      Object.assign(read([oid, ctid]), key, { isAllowed: isAllowed === "t" }),
    );
  }

  /** A query for the keys that have a row which meets `where`. `keepFound` takes its result. */
  rowsQuery(where: Sql, outputs: Sql[] = []): Sql {
    return lookUp(this.#keys, where, [sql`(${this.#listed.where}) IS TRUE`, ...outputs]);
  }

  /** Gives the open keys whose rows are still meant, each with its outputs, and closes all others. */
  keepFound(passes: Passes, found: readonly string[][]): { key: Key; values: string[] }[] {
    const isOpen = openKeys(passes);
    const open = found
      .map(([number, matches, ...values]) => ({ key: this.#taken[Number(number) - 1] as Key, matches, values }))
      .filter(({ key }) => isOpen(key.position));
    const meant = open.filter(({ matches }) => matches === "t");
    passes.unmatched = (passes.unmatched ?? 0) + open.length - meant.length;
    const kept = new Set(meant.map(({ key }) => key));
    closeKeys(
      passes,
      this.#taken.filter((key) => !kept.has(key)),
    );
    return meant;
  }

  /** The rows that its open keys have in one table. Moves `state` on in place. */
  target(physical: Table, passes: Passes, state: { isSwept?: boolean }): SweepTarget {
    const { where, guard } = this.#listed;
    const open = (): Keys => {
      const isOpen = openKeys(passes);
      const some = this.#taken.filter(({ position }) => isOpen(position));
      return some.length === this.size ? this.#keys : { ...this.#keys, text: textOf(some) };
    };
    const ranges = {
      ...onlyRange(physical, { where: atKeys(open()), hasIndex: true, rows: this.size }, state),
      get includes(): Sql {
        return isListed(open());
      },
    };
    return { ...this.#listed, ranges, guard: { ...guard, condition: sql`${where} AND ${guard.condition}` } };
  }
}
