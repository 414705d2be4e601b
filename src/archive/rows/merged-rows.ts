import { ROWS_A_RECORD } from "../../rows/shape.ts";
import { ArchivedRows } from "./archived-rows.ts";

/** The record of a `pgdrain_row`. */
export const recordOf = (id: string): string => String(BigInt(id) / BigInt(ROWS_A_RECORD));

/**
 * The rows of one shape in any number of archives, for one query to read. Rows are held against the parents in every
 * archive, so with a query for each the work would grow with the square of their number.
 */
export class MergedRows extends ArchivedRows {
  /** One for each archive. The merged part's `archiveId` is only the first one's. */
  readonly members: readonly ArchivedRows[];
  readonly #byRecord: ReadonlyMap<string, ArchivedRows>;

  constructor(members: readonly ArchivedRows[]) {
    const { part, target, conversion } = members[0] as ArchivedRows;
    const parts = members.map((rows) => rows.part);
    const sum = (name: "rows" | "leftOut" | "batches"): number => parts.reduce((all, each) => all + each[name], 0);
    const totals = { rows: sum("rows"), leftOut: sum("leftOut"), batches: sum("batches") };
    super({ ...part, ...totals, ids: parts.flatMap(({ ids }) => ids) }, target, conversion);
    this.members = members;
    this.#byRecord = new Map(members.flatMap((rows) => rows.part.ids.map((id) => [id, rows])));
  }

  includes(id: string): boolean {
    return this.#byRecord.has(recordOf(id));
  }

  /** Sorts values of `pgdrain_row` by their archive. */
  split(ids: readonly string[]): Map<ArchivedRows, string[]> {
    return Map.groupBy(ids, (id) => this.#byRecord.get(recordOf(id)) as ArchivedRows);
  }
}

export function mergeAlike(all: readonly ArchivedRows[]): MergedRows[] {
  return [...Map.groupBy(all, ({ shape }) => JSON.stringify(shape)).values()].map((alike) => new MergedRows(alike));
}
