import { columnNames, fromLeaf } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import { type Sql, sql } from "../../db/sql.ts";
import { type Probed, probeDelete, probeFindings } from "../../preflight/probe.ts";
import { atRows, byTable, hasIdentity, identityOf, type Row } from "../../rows/row.ts";
import { inLeaf } from "../../rows/select.ts";
import { asMiss, Miss } from "../batch/miss.ts";
import type { Done } from "../batch/plan.ts";
import type { DescentState } from "./state.ts";

/** One version of a row that a trigger could keep. */
interface Version {
  readonly leaf: Table;
  readonly identity: string[];
  readonly id: string;
}

/** What one batch does about holds. */
export interface HoldCheck {
  /** Before its first change, with the locked rows through which its own rows are doomed. */
  require(tx: Connection, ancestors: readonly Row[]): Promise<void>;
  /** After its last. Those rows are locked, so any new version of them is its own doing, and no new hold. */
  review(tx: Connection): Promise<void>;
  /** As it commits. */
  accept(): void;
}

/** Enough for any chain but a very deep one, whose further rows are rehearsed again in the next slice. */
const MOST_SAVED = 64;

/**
 * A BEFORE trigger can keep a row, and a cascade then spares all below it. So nothing goes from below such a row until
 * its DELETE has been rehearsed. That is repeated only after someone else has updated it: a trigger may be slow, and
 * may object to a row that is half emptied.
 */
export class Holds {
  readonly #db: Database;
  readonly #graph: Graph;
  readonly #state: DescentState;
  readonly #released: Set<string>;

  constructor(db: Database, graph: Graph, state: DescentState) {
    this.#db = db;
    this.#graph = graph;
    this.#state = state;
    this.#released = new Set(state.released);
  }

  /** A rehearsal would spoil the batch's counters, so the batch is given up for it and then run again. */
  async heed(runBatch: (check: HoldCheck) => Promise<Done | Miss>): Promise<Done | Miss> {
    let unasked: Version[] = [];
    const outcome = await runBatch(
      this.#check((versions) => {
        unasked = versions;
        throw new Miss("locked");
      }),
    );
    if (unasked.length === 0) return outcome;
    // The second run objects to nothing, or a row that is updated all the time would never be released.
    return (await this.#rehearse(unasked).catch(asMiss)) ?? runBatch(this.#check(() => {}));
  }

  #check(onUnasked: (versions: Version[]) => void): HoldCheck {
    let versions: Version[] = [];
    return {
      require: async (tx, ancestors) => {
        const keepable = ancestors.filter(({ table }) => canKeepRows(table));
        const found = await readVersions(tx, byTable(keepable), (_, rows) => atRows(rows));
        versions = found.filter(({ id }) => this.#released.has(id));
        if (versions.length < found.length) onUnasked(found.filter(({ id }) => !this.#released.has(id)));
      },
      review: async (tx) => {
        versions = await readVersions(tx, byLeaf(versions), isAmong);
      },
      accept: () => {
        if (versions.length === 0) return;
        const ids = versions.map(({ id }) => id);
        for (const id of ids) this.#released.add(id);
        this.#state.released = [...new Set([...ids, ...(this.#state.released ?? [])])].slice(0, MOST_SAVED);
      },
    };
  }

  async #rehearse(versions: readonly Version[]): Promise<Miss | undefined> {
    for (const [leaf, all] of byLeaf(versions)) {
      const probe = (some: readonly Version[]): Promise<Probed> =>
        probeDelete(this.#db, inLeaf(leaf, isAmong(leaf, some)));
      // In one statement a trigger can trip over another of the rows, so only a single row's objection counts.
      const suspects = all.length > 1 && (await probe(all)) === "goes" ? [] : all;
      for (const version of suspects) {
        const probed = await probe([version]);
        const [finding] = probed instanceof Error && this.#hasWorkBefore(leaf) ? [] : probeFindings(probed, leaf);
        if (finding) return new Miss("rejected", { finding });
      }
      for (const { id } of all) this.#released.add(id);
    }
    return undefined;
  }

  /** Whether a hook, link or followed key acts before a row of `leaf` goes, and could be what its trigger demands. */
  #hasWorkBefore(leaf: Table): boolean {
    const graph = this.#graph;
    return graph.hasBeforeDeleteBelow(leaf) || graph.keysBelow(leaf).some(({ origin }) => origin !== "server");
  }
}

function byLeaf(versions: readonly Version[]): Map<Table, Version[]> {
  return Map.groupBy(versions, ({ leaf }) => leaf);
}

function isAmong(leaf: Table, versions: readonly Version[]): Sql {
  const identities = versions.map(({ identity }) => identity);
  return hasIdentity(leaf, identities);
}

async function readVersions<Item>(
  tx: Connection,
  groups: Map<Table, Item[]>,
  where: (leaf: Table, items: Item[]) => Sql,
): Promise<Version[]> {
  let versions: Version[] = [];
  for (const [leaf, items] of groups) {
    const found = await tx.rows(sql`
      SELECT xmin, ${columnNames(identityOf(leaf))} FROM ${fromLeaf(leaf)} WHERE ${where(leaf, items)}`);
    versions = versions.concat(
      found.map((row) => ({ leaf, identity: row.slice(1), id: JSON.stringify([leaf.oid, ...row]) })),
    );
  }
  return versions;
}
