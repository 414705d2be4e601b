import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { total } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import type { DrainError } from "../../src/errors.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { configFor, deletedByTable, goneRows, openArena } from "./arena.ts";
import { ENDLESS_MS, outcomesOf, referee, settingsShape } from "./referee.ts";
import { buildWorld, guardedWorldShape, hasRing, type Row, type WorldShape, worldShape } from "./world.ts";

// Where a SET NULL can cut another key, the plain SQL's own result depends on the order in which it meets the rows.
const orderFree = (shape: WorldShape) => ({
  ...shape,
  extraKeys: shape.extraKeys.map((key) => ({ ...key, withTenant: key.withTenant && !key.action.startsWith("SET") })),
});

test("retention leaves what the plain SQL leaves, but for rows that it reports and keeps whole", {
  timeout: 0,
}, async () => {
  const outcomes = await runOutcomes(worldShape, 60);
  expect(outcomes).toEqual(expect.arrayContaining(["same as the plain SQL", "skipped rows, and the plain SQL fails"]));
});

test("so it does with triggers that allow only a cascade, or it refuses with nothing changed", {
  timeout: 0,
}, async () => {
  expect(await runOutcomes(guardedWorldShape, 25)).toContain("same as the plain SQL");
});

async function runOutcomes(worlds: typeof worldShape, runs: number) {
  const arena = await openArena();
  const cases = fc.tuple(
    worlds.map(orderFree),
    settingsShape,
    fc.boolean(),
    fc.array(fc.nat({ max: 10 }), { maxLength: 2 }),
  );

  return outcomesOf(cases, runs, async ([shape, settings, isIndexed, crashAt]) => {
    const world = buildWorld(shape, (row) => row.isOld && row.id % 4 !== 0);
    await arena.build(world);
    if (isIndexed) await arena.pool.query("CREATE INDEX ON ours.t0 (at); ANALYZE ours.t0");
    const before = await arena.contents(world, "ours");
    const objection = await arena.onTwin("DELETE FROM twin.t0 WHERE at < now() - interval '7 days' AND id % 4 <> 0");

    const old = { table: "ours.t0", column: "at", olderThan: "7 days", where: "id % 4 <> 0", vacuum: false };
    const engine = new Engine(
      arena.pool,
      parseConfig({ ...settings, connections: 1, ...configFor(world), retention: { old } }),
    );
    const { observer, seen } = referee(arena, world, before, crashAt);
    const options = { observer, signal: AbortSignal.timeout(ENDLESS_MS) };
    // A run that is refused before its first phase throws.
    const run = () => runPolicy(engine, "old", options).catch((error: DrainError) => ({ result: undefined, error }));
    let { result, error } = await run();
    while (error?.code === "unexpected_error" && crashAt.shift() !== undefined) ({ result, error } = await run());
    const after = await arena.contents(world, "ours");
    await arena.expectSound(world, goneRows(before, after));

    if (error?.kind === "refused" && error.code !== "all_protected" && error.message.includes("only_by_cascade")) {
      expect(after, error.message).toEqual(before);
      return "refused for a guard";
    }
    if (!result) throw error;
    expect(options.signal.aborted, "The run does not end.").toBe(false);
    expect(error?.code ?? "all_protected", error?.message).toBe("all_protected");

    const isLeft = (row: Row) => after.has(`t${row.table} ${row.id}`);
    const gone = world.doomedBy(world.roots.filter((row) => !isLeft(row)));
    const skipped = world.roots.filter(isLeft).length;
    expect(
      world.rows
        .flat()
        .filter((row) => isLeft(row) === gone.has(row))
        .map((row) => `t${row.table} ${row.id}`),
    ).toEqual([]);
    expect(total(result.skippedByKey)).toBe(skipped);
    expect(result.partial).toBe(false);
    expect(seen.counts.deletedByTable).toEqual(deletedByTable(before, after));
    const bounded = seen.commits.filter(({ isLast }) => !(isLast && hasRing(world)));
    expect(Math.max(...bounded.map(({ rows }) => rows))).toBeLessThanOrEqual(settings.batchSize);

    if (skipped > 0)
      return objection ? "skipped rows, and the plain SQL fails" : "skipped rows although the plain SQL succeeds";
    if (objection) return "deleted all although the plain SQL fails";
    expect(after).toEqual(await arena.contents(world, "twin"));
    return "same as the plain SQL";
  });
}
