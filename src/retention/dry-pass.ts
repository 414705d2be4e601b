import { fromPhysical } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { join, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { DrySweep } from "../drain/sweep/dry-sweep.ts";
import type { RowRanges } from "../drain/sweep/ranges.ts";
import type { Ledger } from "../preflight/ledger.ts";
import type { CtidSet } from "../rows/ctid-set.ts";
import { atRows, type Row } from "../rows/row.ts";
import { type Expiry, isCandidate } from "./policy.ts";
import { parentQueries } from "./reference.ts";

/** One pass over the candidates of one table. */
export class DryPass extends DrySweep {
  readonly #expiry: Expiry;
  readonly #cutoff: string;
  /** What had gone before this table's turn. Only that makes orphans. */
  readonly #goneBefore: CtidSet;

  constructor(engine: Engine, schema: Schema, expiry: Expiry, cutoff: string, ledger: Ledger, goneBefore: CtidSet) {
    super(engine.db, schema, ledger);
    this.#expiry = expiry;
    this.#cutoff = cutoff;
    this.#goneBefore = goneBefore;
  }

  async run(all: Iterable<RowRanges>): Promise<this> {
    const { source, link, setting } = this.#expiry;
    for (const ranges of all) {
      await this.sweep({
        source,
        ranges,
        guard: { condition: isCandidate(this.#expiry, this.#cutoff), text: setting },
        narrow: link && ((tx, rows) => this.#withoutParent(tx, link, ranges.physical, rows)),
      });
    }
    return this;
  }

  /** In a sweep for orphans, only rows whose parent would have gone count. */
  async #withoutParent(tx: Connection, link: ForeignKey, physical: Table, rows: Row[]): Promise<Row[]> {
    const { source } = this.#expiry;
    const parents = await tx.rows<[string, string]>(sql`
      SELECT ctid, pgdrain_table::text || pgdrain_ctid::text
      FROM ${fromPhysical(physical, source)}, LATERAL (${join(parentQueries(link), " UNION ALL ")}) pgdrain_parents WHERE ${atRows(rows)}`);
    const held = new Set(parents.filter(([, id]) => !this.#goneBefore.has({ id })).map(([ctid]) => ctid));
    return rows.filter(({ ctid }) => !held.has(ctid));
  }
}
