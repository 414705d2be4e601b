import type { Table } from "../catalog/types.ts";
import type { RowSet } from "../rows/row.ts";

const SAMPLE_ROWS = 10_000;

/** How closely some work's rows lie together, going by the first that it finds in each table. */
export class Spread {
  readonly #samples = new Map<string, { rows: number; pages: Set<string> }>();

  wantsMore({ label }: Table): boolean {
    return (this.#samples.get(label)?.rows ?? 0) < SAMPLE_ROWS;
  }

  add({ table, ctids }: RowSet): void {
    if (ctids.length === 0 || !this.wantsMore(table)) return;
    const sample = this.#samples.get(table.label) ?? { rows: 0, pages: new Set() };
    for (const ctid of ctids) sample.pages.add(table.oid + ctid.slice(0, ctid.indexOf(",")));
    sample.rows += ctids.length;
    this.#samples.set(table.label, sample);
  }

  /** 1 where each row has a page to itself, which is also the answer for a table with no sample. */
  pagesPerRow(label: string): number {
    const sample = this.#samples.get(label);
    return sample ? sample.pages.size / sample.rows : 1;
  }
}
