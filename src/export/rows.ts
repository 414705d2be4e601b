import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { outwaitLocks } from "../db/locks.ts";
import { Census, type CensusPlan } from "../preflight/census.ts";
import { CtidSet } from "../rows/ctid-set.ts";
import { type Found, goes } from "../rows/level-query.ts";
import { atCtids, atRows, byTable, type Row, type RowSet } from "../rows/row.ts";
import { inTable, type Selection, tablesOf } from "../rows/select.ts";

/** It must not throw a timeout or a lock conflict, after which the walk would offer the rows again. */
export type Take = (tx: Connection, rows: Selection) => Promise<void>;

/** A larger step comes back to each block less often, but a stop waits for its end. */
const MOST_GROWTH = 5;

/** Gives `take` each row that a drain would delete or update, once. `snapshot` must show the same rows throughout. */
export async function takeEachRow(
  snapshot: Database,
  { graph, root, limit }: Pick<CensusPlan, "graph" | "root" | "limit">,
  roots: readonly Row[],
  take: Take,
  signal: AbortSignal | undefined,
): Promise<void> {
  const [doomed, updated] = [new CtidSet(), new CtidSet()];
  // Tables that inherit can repeat a key, so that a row below them has two parents by one link.
  const canRecur = (physical: Table): boolean =>
    graph.isInCycle(physical) ||
    graph.foreignKeysFrom(physical).length > 1 ||
    graph
      .foreignKeysFrom(physical)
      .some(({ parent }) => parent.table.kind === "plain" && parent.physicalTables.length > 1) ||
    graph.root.physicalTables.includes(physical);

  const unseen = (found: Found, { table, ctids }: RowSet): readonly string[] => {
    if (!canRecur(table)) return ctids;
    const [own, other] = goes(found) ? [doomed, updated] : [updated, doomed];
    return ctids.filter((ctid) => own.add({ id: table.oid + ctid }) && !other.has({ id: table.oid + ctid }));
  };
  // Only the rows that the walk lists take memory, so a step is as much larger as their share of the last one allows.
  let growth = 1;
  const plan: CensusPlan = {
    graph,
    root,
    get limit() {
      return limit * growth;
    },
    readsRows: true,
    follows: ({ role }) => role !== "protect",
    isGone: (id) => doomed.has({ id }),
    manner: ({ rows, foreignKey }) => ({
      ...((foreignKey?.where !== undefined || tablesOf(rows).some(canRecur)) && { lists: true }),
      omitsKeys: tablesOf(rows).every((physical) => graph.foreignKeysTo(physical).length === 0),
    }),
    async visit(tx, all): Promise<void> {
      let [rows, listed] = [0, 0];
      for (const found of all) {
        rows += found.count;
        if (found.sets.length === 0) await take(tx, found.rows);
        for (const set of found.sets) {
          listed += set.ctids.length;
          const ctids = unseen(found, set);
          if (ctids.length > 0) await take(tx, inTable(set.table, atCtids(ctids)));
        }
      }
      growth = Math.min(MOST_GROWTH, Math.round(rows / listed) || 1);
    },
  };

  for (const row of roots) doomed.add(row);
  for (const [physical, rows] of byTable(roots)) await snapshot.read((tx) => take(tx, inTable(physical, atRows(rows))));
  const census = new Census(snapshot, plan, {});
  while (!(await outwaitLocks(() => census.step()))) signal?.throwIfAborted();
}
