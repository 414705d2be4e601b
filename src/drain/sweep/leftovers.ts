import { z } from "zod";
import { columnNames, parentsOfRow, pointsAt } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { isIndexed } from "../../catalog/indexes.ts";
import { overlaps } from "../../catalog/tables.ts";
import type { Key } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import { raw, sql } from "../../db/sql.ts";
import type { Root } from "../../rows/root.ts";
import { fromSelection } from "../../rows/select.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import { startSweep, sweepStateSchema } from "./state.ts";
import { type Stretch, Sweep } from "./sweep.ts";

// No foreign key stops the application from linking a new row to the parent while its last batch commits,
// so the parent's links are swept once more after it has gone.

export const leftoverSchema = z.object({
  link: z.string(),
  leafOid: z.string(),
  /** What the parent held in the link's target columns. */
  values: z.array(z.string().nullable()),
  isSwept: z.boolean(),
  sweep: sweepStateSchema,
});
export type Leftover = z.infer<typeof leftoverSchema>;

function linkId(key: Key): string {
  return JSON.stringify([key.label, key.pairs.map(({ parent }) => parent.name), key.where]);
}

function linksToRoot(graph: Graph): Key[] {
  return graph.keys.filter((key) => key.origin === "link" && overlaps(key.parent, graph.root));
}

function leftoversOf(key: Key, values: Leftover["values"]): Leftover[] {
  return key.child.leaves.map(({ oid }) => ({
    link: linkId(key),
    leafOid: oid,
    values,
    isSwept: false,
    sweep: startSweep(),
  }));
}

/** Runs while the root's row is still there. */
export async function planLeftovers(tx: Connection, graph: Graph, root: Root): Promise<Leftover[]> {
  const leftovers: Leftover[] = [];
  for (const key of linksToRoot(graph)) {
    const targets = await tx.rows<(string | null)[]>(sql`
      SELECT ${columnNames(key.pairs.map(({ parent }) => parent))} FROM ${fromSelection(root)}
      WHERE ${root.where} AND tableoid = ANY (${key.parent.leaves.map(({ oid }) => oid)}::oid[])`);
    for (const values of targets) leftovers.push(...leftoversOf(key, values));
  }
  return leftovers;
}

/** The application may delete the parent itself halfway, which no link prevents. Its values must be known by then. */
export async function foreseeLeftovers(db: Database, graph: Graph, root: Root): Promise<Leftover[]> {
  if (linksToRoot(graph).length === 0) return [];
  // A root that cannot be read is the preflight's to refuse.
  const planned = await db.read((tx) => tx.rehearse(() => planLeftovers(tx, graph, root)));
  return planned instanceof Error ? [] : planned;
}

/** Sweeps the first of `leftovers`, which the caller then takes off the list. */
export function leftoverSweep(slice: Slice, leftovers: Leftover[]): Stepper {
  const leftover = leftovers[0] as Leftover;
  const key = linksToRoot(slice.schema.graph).find((link) => linkId(link) === leftover.link);
  const leaf = key?.child.leaves.find(({ oid }) => oid === leftover.leafOid);
  if (!key || !leaf) return { step: () => replace(slice, leftovers, key ? leftoversOf(key, leftover.values) : []) };
  const where = pointsAt(key, ({ type }, i) => sql`${leftover.values[i]}::${raw(type)}`);
  // The key may have been given to a new row since.
  const guard = {
    condition: sql`${where} AND NOT EXISTS (SELECT ${parentsOfRow(key)})`,
    text: `${key.label} has no parent`,
  };
  const stretch = async (): Promise<Stretch | undefined> =>
    leftover.isSwept ? undefined : { where, hasIndex: isIndexed(key, leaf) };
  const nextStretch = (): void => {
    leftover.isSwept = true;
  };
  return new Sweep(slice, { source: key.child, leaf, guard, stretch, nextStretch }, leftover.sweep);
}

/** A table that is unknown has been dropped, or restored under another oid. The link's present tables take its place. */
async function replace(slice: Slice, leftovers: Leftover[], present: readonly Leftover[]): Promise<true> {
  await slice.requireCurrentSchema();
  const idOf = ({ link, leafOid, values }: Leftover): string => JSON.stringify([link, leafOid, values]);
  const listed = new Set(leftovers.map(idOf));
  leftovers.push(...present.filter((leftover) => !listed.has(idOf(leftover))));
  return true;
}
