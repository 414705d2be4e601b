import type { Schema } from "../../catalog/load.ts";
import type { Connection } from "../../db/connection.ts";
import { protection } from "../../preflight/preflight.ts";
import { traceAncestry } from "../../rows/ancestry.ts";
import type { Edge } from "../../rows/hop.ts";
import { namedRow } from "../../rows/lane.ts";
import { holdInPlace } from "../../rows/lock.ts";
import { type Root, requireRoot } from "../../rows/root.ts";
import { type Row, type RowName, sameName, uniqueRows } from "../../rows/row.ts";
import { selectRows } from "../../rows/select.ts";
import { Miss } from "../batch/miss.ts";

/** One batch's proof that its rows descend from the root. Its locks keep that true until the commit. */
export class Lineage {
  readonly roots: readonly Row[];
  /** The roots, and every row that has been locked on the way down from them. */
  locked: readonly Row[];
  readonly #tx: Connection;
  readonly #schema: Schema;
  readonly #root: Root;

  private constructor(tx: Connection, schema: Schema, root: Root, roots: readonly Row[]) {
    this.#tx = tx;
    this.#schema = schema;
    this.#root = root;
    this.roots = roots;
    this.locked = roots;
  }

  /** Refuses a root that is missing, or that its guard does not allow. */
  static async lockRoot(tx: Connection, schema: Schema, root: Root): Promise<Lineage> {
    return new Lineage(tx, schema, root, await requireRoot(tx, root, "FOR SHARE"));
  }

  /** Throws a miss if the heavy row no longer descends from the root. */
  async lockRow(name: RowName): Promise<Row> {
    const root = this.roots.find(({ table }) => sameName({ tableOid: table.oid, values: this.#root.values }, name));
    if (root) return root;
    const [row] = await this.#lockDoomed(await selectRows(this.#tx, namedRow(this.#schema.graph, name), "FOR SHARE"));
    if (!row) throw new Miss("strayed");
    return row;
  }

  /** Protectors go first: a doomed row that holds a claim joins the batch. Throws a miss if one that stays protects. */
  async adopt(claims: readonly Edge[]): Promise<Row[]> {
    const holders = uniqueRows(claims.map(({ child }) => child));
    const doomed = await this.#lockDoomed(holders.filter(({ table }) => this.#schema.graph.doomed.has(table)));
    const ids = new Set(doomed.map(({ id }) => id));
    const obstacle = claims.find(({ key, child }) => key.role === "protect" && !ids.has(child.id));
    if (!obstacle) return doomed;
    throw new Miss("protected", { finding: await protection(this.#tx, this.#schema, obstacle.key, obstacle.parent) });
  }

  /** Picks the rows that descend from the root, and locks their way up. */
  async #lockDoomed(rows: readonly Row[]): Promise<Row[]> {
    const ancestry = await traceAncestry(this.#tx, this.#schema.graph, this.roots, rows);
    const doomed = rows.filter((row) => ancestry.isDoomed(row));
    const proof = ancestry.proofOf(doomed);
    await holdInPlace(this.#tx, proof);
    this.locked = this.locked.concat(proof);
    return doomed;
  }
}
