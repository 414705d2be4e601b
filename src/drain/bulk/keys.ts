import { entriesIn, type KeyList, keysOf, rowsIn } from "../lists/key-list.ts";

/** Some of a job's keys. */
export interface KeyPart {
  /** The position of its first key in the job, from 0. */
  readonly first: number;
  /** Each as `entryOf` gives it. */
  readonly keys: readonly string[];
  readonly columns: readonly string[];
  /** Where the keys hold in one physical table only, and for ctids in one file of it. */
  readonly leafOid?: string;
  readonly filenode?: string;
}

/** The keys of the rows that a bulk job may take. They and their order are fixed before its first batch. */
export interface BulkKeys {
  readonly count: number;
  partAt(position: number): Promise<KeyPart>;
}

export function keysInMemory(lists: readonly KeyList[]): BulkKeys {
  return {
    count: rowsIn(lists),
    async partAt(position: number): Promise<KeyPart> {
      let first = 0;
      for (const list of lists) {
        if (position < first + list.rows) return { ...list, first, keys: entriesIn(keysOf(list)) };
        first += list.rows;
      }
      throw new RangeError(`The job has no key ${position}.`);
    },
  };
}
