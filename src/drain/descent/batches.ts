import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Connection } from "../../db/connection.ts";
import type { Sql } from "../../db/sql.ts";
import type { ChildTarget } from "../../rows/children.ts";
import type { Reach } from "../../rows/frontier.ts";
import { type Care, careOf, START_PACE } from "../../rows/pace.ts";
import type { Root } from "../../rows/root.ts";
import { CTID, describeRow, type RowKey } from "../../rows/row.ts";
import type { Chunk, Part } from "../../rows/scanner.ts";
import { rowByKey, rowsQuery, tableOf, tablesOf } from "../../rows/select.ts";
import type { Walk } from "../../rows/walk.ts";
import { attempt, count, type Draft, lookBelow, report } from "../attempt.ts";
import type { RowLock } from "../batch/lock-waits.ts";
import { Rollback } from "../batch/rollback.ts";
import type { Next, Remarks } from "../batch/run.ts";
import type { Anchor, Applied, Change } from "../batch/types.ts";
import { stepsOf } from "../count.ts";
import type { Slice } from "../slice.ts";
import { Chain } from "./chain.ts";
import type { DescentState } from "./state.ts";

/** How a descent's owner takes part in its last batch. */
export interface Ending {
  /** Queries to run while the root's row is still there. */
  readonly reads?: readonly Sql[];
  /** `results` are those of `reads`, and absent if the batch did not delete the root. */
  apply(results: string[][][] | undefined): Remarks | undefined;
}

function changesOf(parts: readonly Part<ChildTarget>[]): Change[] {
  return parts.map(({ rows, target: { edge } }) => ({
    rows,
    action: edge.foreignKey.role === "cascade" ? "delete" : edge.foreignKey,
  }));
}

/** The batches of one descent, as data. Each is anchored to the root, through the chain as it stands. */
export class Batches {
  readonly #slice: Slice;
  readonly #graph: Graph;
  readonly #root: Root;
  readonly #state: DescentState;
  readonly #chain: Chain;
  readonly #ending: Ending;
  readonly #released = new Set<string>();

  constructor(slice: Slice, root: Root, state: DescentState, ending: Ending) {
    this.#slice = slice;
    this.#graph = slice.schema.graph;
    this.#root = root;
    this.#state = state;
    this.#chain = new Chain(state);
    this.#ending = ending;
  }

  /** Deletes or updates some of the rows that point at the row in hand. */
  takeChunk(chunk: Chunk<ChildTarget>, care: Care): Promise<Applied | Rollback> {
    const changes = changesOf(chunk.parts);
    const anchor = this.#anchor(chunk.size === 1 ? changes[0] : undefined);
    const needsCount = care.isCounted && (changes.some((change) => this.#hasRowsBelow(change)) || chunk.size === 1);
    return this.#run({ changes, anchor }, care, needsCount, ({ picked, released }) => {
      this.#chain.noteReleased(released);
      if (picked > 0) this.#chain.noteChange();
    });
  }

  /** The scanner has read a chunk's own rows, so readers start only from tables at which foreign keys point. */
  reachOf(parts: readonly Part<ChildTarget>[]): Reach {
    return this.#reachOf(changesOf(parts));
  }

  /** Deletes the row in hand, once little is left below it. */
  async deleteRow(rowKey: RowKey, kind: Pick<Draft, "isEmptied" | "deservesPass">): Promise<Rollback | undefined> {
    const rows = rowByKey(this.#graph, rowKey);
    const change = { rows, action: "delete" } as const;
    // A row that has lost its children must not be kept in silence.
    const mustGo = canKeepRows(rows.physical) ? rows : undefined;
    const draft = { ...kind, changes: [change], anchor: this.#anchor(change, "path"), mustGo };
    const next: Next = ({ released }) => {
      this.#chain.noteReleased(released);
      this.#chain.drop();
    };
    return this.#runForRow(draft, true, next);
  }

  /** The last batch, which names the rows that were emptied and have outlived it. */
  async deleteRoot(
    kind: Pick<Draft, "isEmptied" | "deservesPass" | "isUnbounded" | "isNative" | "ignoresRate">,
  ): Promise<Rollback | undefined> {
    const emptied = this.#findable(this.#state.emptied);
    const reads = {
      before: () => this.#ending.reads ?? [],
      after: emptied.map((rowKey) => rowsQuery(rowByKey(this.#graph, rowKey))),
    };
    const anchor = { ...this.#anchor(), path: [] };
    const changes = [{ rows: this.#root, action: "delete" } as const];
    const next: Next = ({ reads: results }) => ({
      ...this.#ending.apply(results.before),
      partialRows: this.#survivors(emptied, results.after),
    });
    const draft = {
      ...kind,
      changes,
      mustGo: this.#root.source.table.tombstone ? undefined : this.#root,
      reads,
      anchor,
    };
    return this.#runForRow(draft, !kind.isUnbounded, next);
  }

  /** The root is to stay, or something else has deleted it. Says whether the end is on record. */
  async endWithoutDelete(): Promise<boolean> {
    await this.#slice.requireCurrentSchema();
    const strayed = this.#findable(this.#chain.strayedRows);
    const results = await this.#slice.engine.db.readAll(
      strayed.map((rowKey) => rowsQuery(rowByKey(this.#graph, rowKey))),
    );
    const partialRows = this.#survivors(
      strayed,
      results.map(({ rows }) => rows),
    );
    return report(this.#slice, () => ({ ...this.#ending.apply(undefined), partialRows }));
  }

  /** A batch of the row in hand. Below an emptied row, a reader would meet only dead index entries. */
  async #runForRow(draft: Draft, needsCount: boolean, next: Next): Promise<Rollback | undefined> {
    const care = careOf(this.#state.pace ?? START_PACE, true);
    const reach = this.#reachOf(draft.isEmptied ? [] : draft.changes);
    const outcome = await this.#slice.readAhead.around(reach, () => this.#run(draft, care, needsCount, next));
    return outcome instanceof Rollback ? outcome : undefined;
  }

  #reachOf(changes: readonly Change[]): Reach {
    const steps = stepsOf(changes.filter((change) => this.#hasRowsBelow(change)));
    return { graph: this.#graph, steps, limit: this.#slice.lightRows };
  }

  /** `single` is the batch's change, if that is for one row. */
  #anchor(single?: Change, of: RowLock["of"] = "chunk"): Anchor {
    const { chain, released = [] } = this.#state;
    for (const id of released) this.#released.add(id);
    const query = single && rowsQuery(single.rows, single.action === "delete" ? "FOR UPDATE" : "FOR NO KEY UPDATE");
    return { root: this.#root, path: [...chain], ownLock: query && { of, query }, released: this.#released };
  }

  async #run(partial: Draft, care: Care, needsCount: boolean, next: Next): Promise<Applied | Rollback> {
    const { engine, schema } = this.#slice;
    const { source, guard } = this.#root;
    const conditionReads = guard && (await engine.readsOf(schema, source, guard.condition));
    const draft = { ...partial, conditionReads, guarded: this.#state.guarded };
    const look = (tx: Connection, limit: number): Promise<Walk> => count(tx, this.#graph, draft, limit);
    const counted = needsCount ? await lookBelow(this.#slice, draft, care, look) : undefined;
    return counted instanceof Rollback ? counted : attempt(this.#slice, draft, care, counted, next);
  }

  #hasRowsBelow({ rows }: Change): boolean {
    return tablesOf(rows).some((physical) => this.#graph.foreignKeysTo(physical).length > 0);
  }

  /** A row that was known by its ctid has left it, and another may stand there now. */
  #findable(rowKeys: readonly RowKey[]): RowKey[] {
    return rowKeys.filter(({ tableOid, values }) => this.#graph.table(tableOid) && !(CTID.name in values));
  }

  #survivors(rowKeys: readonly RowKey[], found: readonly unknown[][]): string[] {
    const left = rowKeys.filter((_, i) => found[i]?.length);
    return left.map(({ tableOid, values }) => describeRow(tableOf(this.#graph, tableOid), values));
  }
}
