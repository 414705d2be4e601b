import type { Connection } from "../../db/connection.ts";
import { namedRow } from "../../rows/lane.ts";
import type { Root } from "../../rows/root.ts";
import { CTID, describeRow, type RowName } from "../../rows/row.ts";
import { selectRows } from "../../rows/select.ts";
import { Miss } from "../batch/miss.ts";
import type { Report } from "../batch/plan.ts";
import type { Slice } from "../slice.ts";
import type { Approach, Attempts } from "./attempts.ts";
import type { Chain } from "./chain.ts";

export interface EndingOptions {
  /** Runs in the root's own batch, while its row is still there. */
  beforeRootGoes?(tx: Connection): Promise<void>;
  /** Moves the owner's state on, as part of the last batch. */
  onDone(): Report | undefined;
}

/** A descent's last batch, which names the rows that were emptied and have outlived it. */
export class Ending {
  readonly #slice: Slice;
  readonly #attempts: Attempts;
  readonly #chain: Chain;
  readonly #options: EndingOptions;

  constructor(slice: Slice, attempts: Attempts, chain: Chain, options: EndingOptions) {
    this.#slice = slice;
    this.#attempts = attempts;
    this.#chain = chain;
    this.#options = options;
  }

  async deleteRoot(approach: Omit<Approach, "accept">): Promise<Miss | undefined> {
    let partialRows: string[] = [];
    const before = async (tx: Connection): Promise<void> => this.#options.beforeRootGoes?.(tx);
    const after = async (tx: Connection): Promise<void> => {
      partialRows = await this.#survivors(tx, this.#chain.emptiedRows);
    };
    const accept = (): Report => ({ ...this.#options.onDone(), partialRows });
    const outcome = await this.#attempts.deleteRoot({ ...approach, accept }, { before, after });
    return outcome instanceof Miss ? outcome : undefined;
  }

  /** The root is to stay, or something else has deleted it. Says whether the end is on record. */
  async withoutDelete({ source }: Root): Promise<boolean> {
    const partialRows = await this.#slice.engine.db.read((tx) => this.#survivors(tx, this.#chain.strayedRows));
    return this.#slice.report(source.table.label, () => ({ ...this.#options.onDone(), partialRows }));
  }

  async #survivors(tx: Connection, names: readonly RowName[]): Promise<string[]> {
    const { graph } = this.#slice.schema;
    const oids = new Set([...graph.tables].map(({ oid }) => oid));
    const survivors: string[] = [];
    // A row that was known by its address has left it, and another may stand there now.
    for (const name of names.filter(({ tableOid, values }) => oids.has(tableOid) && !(CTID.name in values))) {
      const row = namedRow(graph, name);
      if ((await selectRows(tx, row)).length > 0) survivors.push(describeRow(row.leaf, name.values));
    }
    return survivors;
  }
}
