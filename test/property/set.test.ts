import * as fc from "fast-check";
import { expect, test } from "vitest";
import { type DrainResult, drain, restore } from "../../src/index.ts";
import { migrate } from "../../src/worker/index.ts";
import { configFor, openArena } from "./arena.ts";
import { outcomesOf, settingsShape } from "./referee.ts";
import { doomedIn, snapshotOf } from "./snapshot.ts";
import { buildWorld, unprotected, type World, worldShape } from "./world.ts";

/** The first shows how often a row was blanked. */
const VALUES = ["at + interval '1 day'", "'2020-02-02 00:00Z'"];

/** Plain SQL for the twin, which first updates the rows that stay, and then deletes the others with no cascade's help. */
function byHand(
  world: World,
  doomed: Set<string>,
  isTombstone: boolean,
  timeAfter: (key: World["keys"][number]) => string,
) {
  const ids = (table: number, names: Iterable<string>) =>
    `ANY ('{${[...names].filter((name) => name.startsWith(`t${table} `)).map((name) => name.split(" ")[1])}}')`;
  const deleted = [...doomed].filter((name) => !isTombstone || name !== "t0 1");
  const updates = world.keys
    .filter((key) => !key.cascades)
    .map(
      (key) => `UPDATE twin.t${key.child} SET k${key.number} = NULL, at = ${timeAfter(key)}
                WHERE k${key.number} = ${ids(key.parent, doomed)} AND NOT id = ${ids(key.child, deleted)}`,
    );
  const deletes = world.tables.map((_, table) => `DELETE FROM twin.t${table} WHERE id = ${ids(table, deleted)}`);
  const blank = isTombstone ? ["UPDATE twin.t0 SET at = NULL WHERE id = 1"] : [];
  return ["SET LOCAL session_replication_role = replica", ...updates, ...deletes, ...blank].join(";");
}

test.for([
  ["detach with set", 40],
  ["a tombstone", 40],
] as const)("%s leaves what plain SQL leaves, and a restore undoes it", { timeout: 0 }, async ([use, runs]) => {
  const arena = await openArena();
  await migrate(arena.pool);
  const isTombstone = use === "a tombstone";
  const worlds = worldShape.filter(({ tables }) => tables.length > 1).map(unprotected);
  const cases = fc.tuple(worlds, settingsShape, fc.constantFrom(...VALUES), fc.nat({ max: 2 }));

  const outcomes = await outcomesOf(cases, runs, async ([shape, settings, value, spared]) => {
    const world = buildWorld(shape, () => false);
    const blanking = world.keys.filter((key) => !key.cascades && key.number % 3 !== spared);
    await arena.build(world);
    const before = await arena.contents(world, "ours");
    const doomed = doomedIn(world, await snapshotOf(world, arena.pool), ["t0 1"]);

    const detach = blanking.map((key) => ({ from: `ours.t${key.child}.k${key.number}`, set: { at: value } }));
    const config = { ...settings, ...configFor(world), detach };
    const drainAll = async (archive?: string) => {
      const parents = { "ours.t0": { archive, tombstone: isTombstone ? { at: "NULL" } : undefined } };
      let result: (DrainResult & { id?: string }) | undefined;
      while (result?.status !== "completed")
        result = await drain(arena.pool, { table: "ours.t0", key: 1 }, { ...config, parents, state: result?.state });
      return result.id as string;
    };
    let id: string | undefined;
    try {
      id = await drainAll("1 day");
    } catch (error) {
      expect(await arena.contents(world, "ours")).toEqual(before);
      if (isTombstone && error.message.includes("cascades back")) return "refused: a cascade into the parent's table";
      expect(error.code).toBe("archive_needs_key");
      await drainAll();
    }

    await arena.database.query(byHand(world, doomed, isTombstone, (key) => (blanking.includes(key) ? value : "at")));
    expect(await arena.contents(world, "ours")).toEqual(await arena.contents(world, "twin"));
    if (!id) return "as plain SQL, with no key for an archive";
    await restore(arena.pool, id, config);
    expect(await arena.contents(world, "ours")).toEqual(before);
    return "as plain SQL, and undone";
  });
  expect(outcomes).toContain("as plain SQL, and undone");
});
