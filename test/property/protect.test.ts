import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { drainAll } from "../support/twin.ts";
import { configFor, openArena } from "./arena.ts";
import { outcomesOf, settingsShape } from "./referee.ts";
import { doomedIn, referencesOf, type Snapshot, snapshotOf } from "./snapshot.ts";
import { buildWorld, unprotected, type World, worldShape } from "./world.ts";

const draw = fc.noBias(fc.nat({ max: 999 }));
const ruleShape = fc.record({ isHold: fc.boolean(), which: draw, every: fc.constantFrom(2, 7, 23, 50) });
const cases = fc.tuple(worldShape.filter(({ tables }) => tables.length > 1).map(unprotected), settingsShape, ruleShape);

/** Adds one entry of `protect` to a world in which nothing else can stop a DELETE. */
function withRule(world: World, { isHold, which, every }: { isHold: boolean; which: number; every: number }) {
  const table = which % world.tables.length;
  const key = isHold ? undefined : world.keys[which % world.keys.length];
  if (key)
    Object.assign(key, { cascades: false, detach: undefined, configured: key.configured === "link" ? "link" : "no" });
  const columns =
    key && [...(key.withTenant ? ["tenant"] : []), `k${key.number}`].map((name) => `ours.t${key.child}.${name}`);
  const protect = [columns ?? { table: `ours.t${table}`, where: `t${table}.id % ${every} = 0` }];
  const keeps = (rows: Snapshot, doomed: Set<string>) =>
    [...rows].some(([name, row]) =>
      key
        ? referencesOf(world, row).some((each) => each.key === key && doomed.has(each.target))
        : doomed.has(name) && row.table === table && row.id % every === 0,
    );
  return { config: { ...configFor(world), protect }, keeps };
}

test("a drain that reaches a protected row is refused whole, and any other ends as usual", { timeout: 0 }, async () => {
  const arena = await openArena();
  const outcomes = await outcomesOf(cases, 50, async ([shape, settings, rule]) => {
    const world = buildWorld(shape, () => false);
    const { config, keeps } = withRule(world, rule);
    await arena.build(world, ["ours"]);
    const before = await snapshotOf(world, arena.pool);
    const doomed = doomedIn(world, before, ["t0 1"]);

    const error = await drainAll(arena, { ...settings, ...config }, { table: "ours.t0", key: 1 }).then(
      () => undefined,
      (thrown) => thrown,
    );
    const after = await snapshotOf(world, arena.pool);
    if (keeps(before, doomed)) {
      expect(error).toMatchObject({ kind: "refused", code: "protected" });
      expect(after).toEqual(before);
      return "refused";
    }
    expect(error).toBeUndefined();
    expect([...after.keys()]).toEqual([...before.keys()].filter((name) => !doomed.has(name)));
    return "drained";
  });
  expect(outcomes.sort()).toEqual(["drained", "refused"]);
});

test("a policy skips whole each row above a protected or an unexpired one", { timeout: 0 }, async () => {
  const arena = await openArena();
  const outcomes = await outcomesOf(cases, 40, async ([shape, settings, rule]) => {
    const world = buildWorld(shape, () => false);
    const { config, keeps } = withRule(world, rule);
    await arena.build(world, ["ours"]);
    const expected = await snapshotOf(world, arena.pool);
    const expired = () => [...expected].filter(([, row]) => row.table === 0 && row.at < "2010").map(([name]) => name);
    for (let size = -1; size !== expected.size; ) {
      size = expected.size;
      for (const root of expired().filter((name) => expected.has(name))) {
        const doomed = doomedIn(world, expected, [root]);
        const takesUnexpired = [...doomed].some((name) => expected.get(name)?.table === 0 && !expired().includes(name));
        if (!takesUnexpired && !keeps(expected, doomed)) for (const name of doomed) expected.delete(name);
      }
    }

    const old = { table: "ours.t0", column: "at", olderThan: "7 days", vacuum: false };
    const engine = new Engine(arena.pool, parseConfig({ ...settings, ...config, retention: { old } }));
    const foreseen = await dryRun(engine, "old");
    const { result, error } = await runPolicy(engine, "old");
    expect(error).toBeUndefined();
    expect([...(await snapshotOf(world, arena.pool)).keys()]).toEqual([...expected.keys()]);
    expect(result.partialRows).toEqual([]);
    expect(foreseen.deletedByTable, "the dry run").toEqual(result.deletedByTable);
    expect(Object.values(result.skippedByKey).reduce((sum, rows) => sum + rows, 0)).toBe(expired().length);
    return expired().length > 0 ? "some rows stayed" : "all went";
  });
  expect(outcomes.sort()).toEqual(["all went", "some rows stayed"]);
});
