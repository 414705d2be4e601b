import { columnValues, parentsOfRow, pointsAtAny } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { isIndexed } from "../../catalog/indexes.ts";
import { overlaps } from "../../catalog/tables.ts";
import type { ForeignKey } from "../../catalog/types.ts";
import type { Database } from "../../db/database.ts";
import { type Sql, sql } from "../../db/sql.ts";
import { hasValues } from "../../rows/row.ts";
import { fromSelection, type Selection } from "../../rows/select.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import { detachRows } from "./detach.ts";
import { onlyRange } from "./ranges.ts";
import { type Leftover, type LinkedState, startSweep } from "./state.ts";
import { type Stop, Sweep, type Witness } from "./sweep.ts";

// No foreign key stops a DELETE trigger, or the application, from linking a new row to a root while its last batch
// commits. So a root's links are swept once more after it has gone.

function linkId(foreignKey: ForeignKey): string {
  return JSON.stringify([foreignKey.label, foreignKey.pairs.map(({ parent }) => parent.name), foreignKey.where]);
}

function linksToRoot(graph: Graph): ForeignKey[] {
  return graph.foreignKeys.filter(({ origin, parent }) => origin === "link" && overlaps(parent, graph.root));
}

/** With those in `protect` first. Their rows are never swept, but show that a root which had gone is not drained. */
function allLinksToRoot(graph: Graph): ForeignKey[] {
  const protecting = graph.foreignKeys.filter(
    ({ origin, isLink, unblankable, parent }) =>
      origin === "protect" && isLink && !unblankable && overlaps(parent, graph.root),
  );
  return [...protecting, ...linksToRoot(graph)];
}

function leftoversOf(foreignKey: ForeignKey, parents: Leftover["parents"]): Leftover[] {
  return foreignKey.child.physicalTables.map(({ oid }) => ({
    link: linkId(foreignKey),
    leafOid: oid,
    parents,
    isSwept: false,
    sweep: startSweep(),
  }));
}

/** Queries for what some roots hold in their links' target columns, to run while their rows are still there. */
export function leftoverQueries(graph: Graph, root: Selection): Sql[] {
  return linksToRoot(graph).map(
    (foreignKey) => sql`
      SELECT ${columnValues(foreignKey.pairs.map(({ parent }) => parent))} FROM ${fromSelection(root)}
      WHERE ${root.where} AND tableoid = ANY (${foreignKey.parent.physicalTables.map(({ oid }) => oid)}::oid[])`,
  );
}

/** Takes the results of `leftoverQueries`, and adds them to `known` leftovers whose sweep has not begun. */
export function planLeftovers(
  graph: Graph,
  results: readonly string[][][],
  known: readonly Leftover[] = [],
): Leftover[] {
  const found = linksToRoot(graph)
    .flatMap((foreignKey, i) => (results[i]?.length ? leftoversOf(foreignKey, results[i]) : []))
    .map((leftover) => ({ ...leftover, isBlanked: graph.root.table.tombstone && true }));
  return [...Map.groupBy([...known, ...found], ({ link, leafOid }) => link + leafOid).values()].map((same) => ({
    ...(same[0] as Leftover),
    parents: [
      ...new Map(same.flatMap(({ parents }) => parents).map((values) => [JSON.stringify(values), values])).values(),
    ],
  }));
}

/** For a row that has gone. Only the links that point at its key can be told from that. */
export function leftoversByKey(graph: Graph, key: Record<string, string>): Leftover[] {
  return allLinksToRoot(graph).flatMap((foreignKey) => {
    const names = foreignKey.pairs.map(({ parent }) => parent.name);
    const isKnown = names.every((name) => Object.hasOwn(key, name));
    return isKnown ? leftoversOf(foreignKey, [names.map((name) => key[name] as string)]) : [];
  });
}

/** The application may delete the parent itself halfway, which no link prevents. Its values must be known by then. */
export async function foreseeLeftovers(
  db: Database,
  graph: Graph,
  root: Selection,
  known: Leftover[] = [],
): Promise<Leftover[]> {
  if (linksToRoot(graph).length === 0 || graph.root.table.tombstone) return known;
  // A root that cannot be read is the preflight's to refuse.
  const results = await db.read((tx) => tx.rehearse(() => tx.all(leftoverQueries(graph, root))));
  if (results instanceof Error) return known;
  const found = results.map(({ rows }) => rows);
  return planLeftovers(graph, found, known);
}

/** Sweeps the first of `leftovers`, which the caller then takes off the list. */
export function leftoverSweep(slice: Slice, leftovers: Leftover[], stop?: Stop): Stepper {
  const leftover = leftovers[0] as Leftover;
  const foreignKey = allLinksToRoot(slice.schema.graph).find((link) => linkId(link) === leftover.link);
  const physical = foreignKey?.child.physicalTables.find(({ oid }) => oid === leftover.leafOid);
  if (!foreignKey || !physical)
    return { step: () => replace(slice, leftovers, foreignKey ? leftoversOf(foreignKey, leftover.parents) : []) };
  const hasIndex = isIndexed(foreignKey, physical);
  const arrays = foreignKey.pairs.map((_, i) => sql`${leftover.parents.map((values) => values[i])}`);
  const where = pointsAtAny(foreignKey, arrays, hasIndex);
  // The key may have been given to a new row since.
  const guard = {
    condition: leftover.isBlanked ? where : sql`${where} AND NOT EXISTS (SELECT ${parentsOfRow(foreignKey)})`,
    text: `${foreignKey.label} has no parent`,
  };
  if (foreignKey.role !== "cascade") {
    const rows = { source: foreignKey.child, physical, where: guard.condition };
    return detachRows(slice, foreignKey, { name: "", rows, hasIndex }, leftover.sweep, stop);
  }
  const ranges = onlyRange(physical, { where, hasIndex }, leftover);
  return new Sweep(slice, { source: foreignKey.child, ranges, guard }, leftover.sweep, undefined, stop);
}

/** A table that is unknown has been dropped, or restored under another oid. The link's present tables take its place. */
async function replace(slice: Slice, leftovers: Leftover[], present: readonly Leftover[]): Promise<true> {
  await slice.requireCurrentSchema();
  const idOf = ({ link, leafOid, parents }: Leftover): string => JSON.stringify([link, leafOid, parents]);
  const listed = new Set(leftovers.map(idOf));
  leftovers.push(...present.filter((leftover) => !listed.has(idOf(leftover))));
  return true;
}

/** Work in the foreground may never go on from its state, so a slice that is over still gives the links this long. */
const GRACE_MS = 1_000;

/** For a sweep of the graph's own table: notes the links of each batch's rows. */
export function linkWitness(graph: Graph, state: LinkedState): Witness {
  return {
    before: (roots) => leftoverQueries(graph, roots),
    after: [],
    note(reads): void {
      state.leftovers = planLeftovers(graph, reads?.before ?? [], state.leftovers);
    },
  };
}

/** Steps work whose sweep has a `linkWitness`, and sweeps what that has noted before it goes on. Moves `state` on in place. */
export function withLinks(slice: Slice, state: LinkedState, work: Stepper): Stepper {
  const { graph } = slice.schema;
  const areDue = (): boolean => state.leftovers.length > 0 && !state.sweep.single;
  let foreseen: LinkedState["sweep"]["single"];
  let links: Stepper | undefined;
  return {
    async step(): Promise<boolean> {
      const { single } = state.sweep;
      if (single && single !== foreseen) {
        const row = { source: graph.root, where: hasValues(graph.root.table, single.values) };
        state.leftovers = await foreseeLeftovers(slice.engine.db, graph, row, state.leftovers);
        foreseen = single;
      }
      const isDone = !areDue() && (await work.step());
      for (const end = performance.now() + GRACE_MS; areDue() && performance.now() < end; ) {
        links ??= leftoverSweep(slice, state.leftovers);
        if (!(await links.step())) continue;
        state.leftovers.shift();
        links = undefined;
      }
      return isDone && state.leftovers.length === 0;
    },
  };
}
