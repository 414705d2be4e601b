import { expect } from "vitest";
import { type Arena, type Contents, detachByHand } from "./arena.ts";
import type { Row, World, WorldShape } from "./world.ts";

// What the tests of bulk jobs and of retention runs share.

/** Where a SET NULL can cut another key, the plain SQL's own result depends on the order in which it meets the rows. */
export const orderFree = (shape: WorldShape) => ({
  ...shape,
  extraKeys: shape.extraKeys.map((key) => ({ ...key, withTenant: key.withTenant && !key.action.startsWith("SET") })),
});

/** Each root has gone with all below it or stays whole, and nothing else has gone. Gives the roots that stay. */
export function expectWholeOrGone(world: World, after: Contents) {
  const nameOf = (row: Row) => `t${row.table} ${row.id}`;
  const isLeft = (row: Row) => after.has(nameOf(row));
  const gone = world.doomedBy(world.roots.filter((row) => !isLeft(row)));
  const wrong = world.rows.flat().filter((row) => isLeft(row) === gone.has(row));
  expect(wrong.map(nameOf)).toEqual([]);
  return world.roots.filter(isLeft);
}

/** For an outcome's name. */
export const detachedIn = (world: World) => (/\{\d/.test(detachByHand(world)) ? ", rows detached" : "");

/** Where some roots stay, the rest must match the plain SQL for just those that went. Gives words for the outcome. */
export async function expectDetachedForTheRest(arena: Arena, world: World, left: Row[], after: Contents) {
  if (!world.keys.some((key) => key.detach)) return "";
  const placeholders = world.keys.filter((key) => key.detach === "to row 2").map((key) => `t${key.parent} 2`);
  expect(placeholders.filter((name) => !after.has(name))).toEqual([]);
  const rest = { ...world, roots: world.roots.filter((row) => !left.includes(row)) };
  await arena.build(world, ["twin"]);
  const ids = rest.roots.map(({ id }) => id);
  if (await arena.onTwin(`${detachByHand(rest)} DELETE FROM twin.t0 WHERE id = ANY ('{${ids}}')`)) return "";
  expect(after).toEqual(await arena.contents(world, "twin"));
  return detachedIn(rest);
}
