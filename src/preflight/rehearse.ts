import type { Graph } from "../catalog/graph.ts";
import { changesTargetOf, cuts } from "../catalog/keys.ts";
import type { Key, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { messageOf } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import { type Edge, hop } from "../rows/hop.ts";
import { atRows, byTable, type Row } from "../rows/row.ts";
import { inLeaf, rowReader } from "../rows/select.ts";
import { updateStatement } from "../rows/write.ts";
import { followSetting } from "./follow.ts";

export interface Rehearsal {
  readonly tx: Connection;
  readonly graph: Graph;
  readonly roots: readonly Row[];
  readonly key: Key;
  readonly canWrite: boolean;
}

/** Finds out whether the key's SET NULL or SET DEFAULT would work on these rows, and changes nothing. */
export async function rehearseUpdate(rehearsal: Rehearsal, rows: readonly Row[]): Promise<Finding | undefined> {
  const { tx, graph, roots, key } = rehearsal;
  const finding = (code: string, problem: string, remedy: string): Finding => ({
    code,
    severity: "error",
    key: key.label,
    problem: `${key.action} on ${key.label} ${problem}.`,
    remedy: `${remedy}, or have those rows deleted with ${followSetting([key])}.`,
  });

  for (const [leaf, group] of byTable(rows)) {
    const others = graph
      .keysFrom(leaf)
      .filter((other) => other !== key && (other.setColumns.length > 0 || cuts(key, other)));
    const hits = await edgesToDoomed(rehearsal, others, group);
    const target = graph.keysTo(leaf).find((other) => changesTargetOf(key, other));
    const isCutFromBelow =
      target &&
      (await traceAncestry(tx, graph, roots, group).then((found) => group.some((row) => found.isDoomed(row))));
    const cut = hits.find((hit) => cuts(key, hit.key))?.key ?? (isCutFromBelow ? target : undefined);
    if (cut) {
      const problem = `changes a column that ${cut.label} uses too, so what a DELETE leaves depends on the order of its cascade`;
      return finding("order_dependent", problem, "Name the key's own columns in ON DELETE SET NULL (…)");
    }
    if (!rehearsal.canWrite) continue;

    // A constraint can accept each of a row's updates alone, and reject them together.
    const keysOf = Map.groupBy(hits, ({ child }) => child.id);
    const allKeys = (row: Row): Key[] => [key, ...(keysOf.get(row.id) ?? []).map((hit) => hit.key)];
    const together = Map.groupBy(
      group.filter((row) => keysOf.has(row.id)),
      (row) =>
        allKeys(row)
          .map(({ label }) => label)
          .join(),
    );
    const updates = [
      { keys: [key], rows: group },
      ...[...together.values()].map((same) => ({ keys: allKeys(same[0] as Row), rows: same })),
    ];
    for (const update of updates) {
      const outcome = await tx.rehearse(() => tryUpdate(rehearsal, leaf, update.keys, update.rows));
      if (outcome instanceof Error)
        return finding("update_fails", `would fail: ${messageOf(outcome)}`, "Lift that constraint");
      if (outcome)
        return finding("update_fails", "would leave rows pointing at a row that goes", "Point them elsewhere");
    }
  }
  return undefined;
}

/** Says whether any of the rows still points at a doomed row after the update. */
async function tryUpdate(
  rehearsal: Rehearsal,
  leaf: Table,
  keys: readonly Key[],
  rows: readonly Row[],
): Promise<boolean> {
  const { tx, graph, key } = rehearsal;
  const update = updateStatement(inLeaf(leaf, atRows(rows)), keys);
  const updated = await tx.rows<[string, string, string]>(sql`${update} RETURNING tableoid, ctid, '0'`);
  await tx.script("SET CONSTRAINTS ALL IMMEDIATE");
  const read = rowReader(key.child);
  const changed = graph.keysFrom(leaf).filter((other) => other === key || cuts(key, other));
  const stillPointing = await edgesToDoomed(
    rehearsal,
    changed,
    updated.map((row) => read(...row)),
  );
  return updated.length < rows.length || stillPointing.length > 0;
}

async function edgesToDoomed(
  { tx, graph, roots }: Rehearsal,
  keys: readonly Key[],
  rows: readonly Row[],
): Promise<Edge[]> {
  let edges: Edge[] = [];
  for (const [leaf, group] of byTable(rows)) {
    for (const key of keys.filter(({ child }) => child.leaves.includes(leaf))) {
      edges = edges.concat(await hop(tx, { key, toward: "parent", leaf, rows: group }));
    }
  }
  const ancestry = await traceAncestry(
    tx,
    graph,
    roots,
    edges.map(({ parent }) => parent),
  );
  return edges.filter(({ parent }) => ancestry.isDoomed(parent));
}
