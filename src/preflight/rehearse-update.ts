import { handsOver } from "../catalog/detach.ts";
import { changesTargetOf, cuts } from "../catalog/foreign-keys.ts";
import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { messageOf } from "../db/errors.ts";
import { raw, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import { findParents, type Reference } from "../rows/references.ts";
import { atRows, byTable, type Row } from "../rows/row.ts";
import { inTable, rowReader, type Selection, tablesOf } from "../rows/select.ts";
import { missingSuccessors, noSuccessor, successorOf } from "../rows/successors.ts";
import { canKeepValues, deleteOrBlank, keepsValue, keptValue, updateStatement } from "../rows/write.ts";
import { followAdvice } from "./follow.ts";

interface Rehearsal {
  readonly tx: Connection;
  readonly graph: Graph;
  readonly roots: readonly Row[];
  readonly foreignKey: ForeignKey;
}

/** Finds out whether the foreign key's SET NULL, SET DEFAULT or `detach` would work on these rows, and changes nothing. */
export async function rehearseUpdate(rehearsal: Rehearsal, rows: readonly Row[]): Promise<Finding | undefined> {
  const { tx, graph, roots, foreignKey } = rehearsal;
  const { label: key, action } = foreignKey;
  const otherwise = action === "detach" ? "change its entry in detach" : followAdvice(foreignKey, [foreignKey]);
  const facts = { key, action, otherwise };
  const canWrite = await tx.canWrite();

  for (const [physical, group] of byTable(rows)) {
    const others = graph
      .foreignKeysFrom(physical)
      .filter((other) => other !== foreignKey && (other.setColumns.length > 0 || cuts(foreignKey, other)));
    const hits = await referencesToDoomed(rehearsal, others, group);
    const target = graph.foreignKeysTo(physical).find((other) => changesTargetOf(foreignKey, other));
    const isCutFromBelow =
      target &&
      (await traceAncestry(tx, graph, roots, group).then((found) => group.some((row) => found.isDoomed(row))));
    const cut =
      hits.find((hit) => cuts(foreignKey, hit.foreignKey))?.foreignKey ?? (isCutFromBelow ? target : undefined);
    if (cut) return finding("order_dependent", { ...facts, other: cut.label });
    if (!canWrite) continue;

    // A constraint can accept each of a row's updates alone, and reject them together.
    const hitsOf = Map.groupBy(hits, ({ child }) => child.id);
    const othersOf = (row: Row): ForeignKey[] => (hitsOf.get(row.id) ?? []).map((hit) => hit.foreignKey);
    const alike = Map.groupBy(
      group.filter((row) => hitsOf.has(row.id)),
      (row) => String(othersOf(row).map(({ label }) => label)),
    );
    for (const some of [group, ...alike.values()]) {
      const foreignKeys = some === group ? [foreignKey] : [foreignKey, ...othersOf(some[0] as Row)];
      const outcome = await tx.rehearse(() => tryUpdate(rehearsal, physical, foreignKeys, some));
      if (outcome)
        return finding("update_fails", { ...facts, cause: outcome === true ? undefined : messageOf(outcome) });
    }
  }
  return undefined;
}

/** Says whether any of the rows still points at a doomed row after the update, or else what is wrong with it. */
async function tryUpdate(
  rehearsal: Rehearsal,
  physical: Table,
  foreignKeys: readonly ForeignKey[],
  rows: readonly Row[],
): Promise<boolean | Error> {
  const { tx, graph, foreignKey } = rehearsal;
  const selection = inTable(physical, atRows(rows));
  const update = updateStatement(selection, foreignKeys);
  const kept = keptValue(selection, foreignKeys.length === 1 ? foreignKey.set : []);
  const updated = await tx.rows(sql`${update} RETURNING ${successorOf(foreignKey)}, ${kept}, tableoid, ctid`);
  tx.queue(raw("SET CONSTRAINTS ALL IMMEDIATE"));
  if (updated.some(([, isKept]) => isKept === "t")) return new Error(keepsValue(selection));
  const successors = updated.map(([successor]) => successor);
  if (handsOver(foreignKey) && (await tx.rows(missingSuccessors(foreignKey, successors))).length > 0)
    return new Error(noSuccessor(foreignKey));
  const read = rowReader(foreignKey.child);
  const changed = graph.foreignKeysFrom(physical).filter((other) => other === foreignKey || cuts(foreignKey, other));
  const after = updated.map((row) => read(row.slice(2)));
  return updated.length < rows.length || (await referencesToDoomed(rehearsal, changed, after, true)).length > 0;
}

async function referencesToDoomed(
  { tx, graph, roots }: Rehearsal,
  foreignKeys: readonly ForeignKey[],
  all: readonly Row[],
  onlyParents = false,
): Promise<Reference[]> {
  const lookups = foreignKeys.map((foreignKey) => {
    const rows = all.filter(({ table }) => graph.foreignKeysFrom(table).includes(foreignKey));
    return { foreignKey, rows, onlyParents };
  });
  const references = await findParents(tx, lookups);
  const parents = references.map(({ parent }) => parent);
  const ancestry = await traceAncestry(tx, graph, roots, parents);
  return references.filter(({ parent }) => ancestry.isDoomed(parent));
}

/** The same for the UPDATE that stands in for a root's DELETE. */
export async function rehearseTombstone(tx: Connection, root: Selection, rows: number): Promise<Finding | undefined> {
  const { label: table, tombstone } = root.source.table;
  const kept = tablesOf(root).some(canKeepValues) ? sql` RETURNING ${keptValue(root, tombstone)}` : raw("");
  const update = sql`${deleteOrBlank(root)}${kept}`;
  const outcome = await tx.rehearse(() => tx.all([update, raw("SET CONSTRAINTS ALL IMMEDIATE")]));
  if (outcome instanceof Error) return finding("set_fails", { table, cause: messageOf(outcome) });
  if (outcome[0]?.rows.some(([isKept]) => isKept === "t"))
    return finding("set_fails", { table, cause: keepsValue(root) });
  if ((outcome[0]?.rowCount ?? 0) >= rows) return undefined;
  return finding("set_fails", { table, cause: "a trigger keeps the row as it is" });
}
