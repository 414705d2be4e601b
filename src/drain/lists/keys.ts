import { entriesIn, type Heading, type KeyList, keysOf, rowsIn } from "./key-list.ts";

/** Some of a sweep's keys. */
export interface KeyPart extends Heading {
  /** The position of its first key among them all, from 0. */
  readonly first: number;
  /** Each as `entryOf` gives it. */
  readonly keys: readonly string[];
}

/** The keys of the rows that a sweep may take. They and their order are fixed before its first batch. */
export interface ListedKeys {
  readonly count: number;
  partAt(position: number): Promise<KeyPart>;
}

export function keysInMemory(lists: readonly KeyList[]): ListedKeys {
  return {
    count: rowsIn(lists),
    async partAt(position: number): Promise<KeyPart> {
      let first = 0;
      for (const list of lists) {
        if (position < first + list.rows) return { ...list, first, keys: entriesIn(keysOf(list)) };
        first += list.rows;
      }
      throw new RangeError(`The list has no key ${position}.`);
    },
  };
}
