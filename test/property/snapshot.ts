import type pg from "pg";
import type { World } from "./world.ts";

// Writers take the rows away from what the world was built with, so these functions go by what the database holds.

export type Values = { table: number; id: number; tenant: number; at: string } & Record<`k${number}`, number | null>;
/** Each row by its name, such as `t2 17`. */
export type Snapshot = Map<string, Values>;

export async function snapshotOf(world: World, client: Pick<pg.Pool, "query">): Promise<Snapshot> {
  const selects = world.tables.map((_, i) => `SELECT ${i} AS table, id, to_jsonb(t) AS values FROM ours.t${i} t`);
  const { rows } = await client.query(`${selects.join(" UNION ALL ")} ORDER BY 1, 2`);
  return new Map(rows.map(({ table, id, values }) => [`t${table} ${id}`, { table, ...values }]));
}

/** The keys that are set in a row, each with its column and the name of the row that it points at. */
export function referencesOf(world: World, row: Values) {
  return world.keys.flatMap((key) => {
    const column = `k${key.number}` as const;
    return key.child === row.table && row[column] !== null
      ? [{ key, column, target: `t${key.parent} ${row[column]}` }]
      : [];
  });
}

/** The roots and all that cascades from them. A root may have gone, and still have rows linked to it. */
export function doomedIn(world: World, snapshot: Snapshot, roots: Iterable<string>) {
  const doomed = new Set(roots);
  for (let before = -1; before !== doomed.size; ) {
    before = doomed.size;
    for (const [name, row] of snapshot)
      if (referencesOf(world, row).some(({ key, target }) => key.cascades && doomed.has(target))) doomed.add(name);
  }
  return doomed;
}

/** These rows and all from which they cascade. */
export function withAncestors(world: World, snapshot: Snapshot, names: string[]) {
  const found = new Set(names);
  for (const name of found) {
    const row = snapshot.get(name);
    for (const { key, target } of row ? referencesOf(world, row) : []) if (key.cascades) found.add(target);
  }
  return found;
}

export function hasRingAmong(world: World, snapshot: Snapshot, names: string[]) {
  const left = new Set(names);
  const pointsAtAnother = (name: string) =>
    referencesOf(world, snapshot.get(name) as Values).some(({ target }) => target !== name && left.has(target));
  for (let before = 0; before !== left.size; ) {
    before = left.size;
    for (const name of left) if (!pointsAtAnother(name)) left.delete(name);
  }
  return left.size > 0;
}
