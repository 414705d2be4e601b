import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { bulkSlice } from "../../src/drain/bulk/bulk.ts";
import { chooseRows } from "../../src/drain/bulk/choose.ts";
import { RowsSkipped } from "../../src/drain/bulk/skipped.ts";
import { total } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import { entryOf, ListWriter } from "../../src/drain/lists/key-list.ts";
import { keysInMemory } from "../../src/drain/lists/keys.ts";
import { planDrain } from "../../src/plan/drain.ts";
import { keyWith } from "../../src/rows/parent.ts";
import { configFor, deletedByTable, detachByHand, goneRows, openArena } from "./arena.ts";
import { detachedIn, expectDetachedForTheRest, expectWholeOrGone, orderFree } from "./many-roots.ts";
import { Crash, ENDLESS_MS, outcomesOf, referee, settingsShape } from "./referee.ts";
import { buildWorld, detachingWorldShape, hasRing, type WorldShape, worldShape } from "./world.ts";

// Few worlds have rows that must stay unless they are given some.
const withProtectors = (shape: WorldShape): WorldShape => ({
  ...shape,
  lenience: "none",
  extraKeys: [
    ...shape.extraKeys,
    { ...shape.spine[0], action: "NO ACTION", configured: "no", filled: 0.15, aim: "anywhere" },
  ],
});

const WHERE = "at < '2002-01-01Z' AND id % 4 <> 0";

test.for(["where", "keys"])(
  "a bulk job by %s leaves what the plain SQL leaves, but for rows that it reports and keeps whole",
  { timeout: 0 },
  async (selector) => {
    const outcomes = await jobOutcomes(fc.oneof(worldShape, worldShape.map(withProtectors)), [selector]);
    expect(outcomes).toEqual(
      expect.arrayContaining(["same as the plain SQL", "skipped rows, and the plain SQL fails"]),
    );
  },
);

test("so it does with detach, against an UPDATE and then the DELETE", { timeout: 0 }, async () => {
  const outcomes = await jobOutcomes(detachingWorldShape, ["where", "keys"]);
  expect(outcomes).toEqual(
    expect.arrayContaining(["same as the plain SQL, rows detached", "skipped rows, rows detached"]),
  );
});

async function jobOutcomes(worlds: typeof worldShape, selectors: string[]) {
  const arena = await openArena();
  const cases = fc.tuple(
    worlds.map(orderFree),
    settingsShape,
    fc.array(fc.nat({ max: 10 }), { maxLength: 2 }),
    fc.constantFrom(...selectors),
  );

  return outcomesOf(cases, 20, async ([shape, settings, crashAt, selector]) => {
    const world = buildWorld(shape, (row) => row.isOld && row.id % 4 !== 0);
    await arena.build(world);
    const before = await arena.contents(world, "ours");
    const objection = await arena.onTwin(`${detachByHand(world)} DELETE FROM twin.t0 WHERE ${WHERE}`);

    const engine = new Engine(arena.pool, parseConfig({ ...settings, ...configFor(world) }));
    const schema = await engine.schema({ table: ["ours.t0"] });
    const { root } = schema.graph;
    const writer = new ListWriter(3);
    for (const { id } of [{ id: -1 }, ...world.roots, ...world.roots, { id: -1 }])
      writer.add({ leafOid: "", columns: ["id"] }, [entryOf([String(id)])]);
    const byKeys = { columns: keyWith(root.table, ["id"]), lists: writer.flush() };
    const chosen = await chooseRows(engine.db, root, selector === "where" ? { where: WHERE } : byKeys);
    expect(chosen).toMatchObject({ matchedRows: world.roots.length, missingKeys: selector === "keys" ? 1 : 0 });
    const job = { table: "ours.t0", keys: keysInMemory(chosen.lists), where: selector === "where" ? WHERE : undefined };
    const plan = await planDrain(engine.db, schema, undefined, job);
    expect(await arena.contents(world, "ours")).toEqual(before);

    const { observer, seen } = referee(arena, world, before, crashAt);
    const signal = AbortSignal.timeout(ENDLESS_MS);
    let skippedByKey = {};
    for (let state: typeof seen.state; !signal.aborted; ) {
      const end = await bulkSlice(engine, job, {
        state: state && JSON.parse(JSON.stringify(state)),
        observer,
        signal,
      }).catch((error) => error);
      if (end instanceof RowsSkipped) skippedByKey = end.skippedByKey;
      if (end instanceof RowsSkipped || end.status === "completed") break;
      if (end instanceof Error && !(end instanceof Crash)) throw end;
      state = end instanceof Crash ? seen.state : end.state;
    }
    expect(signal.aborted, "The job does not end.").toBe(false);
    const after = await arena.contents(world, "ours");
    await arena.expectSound(world, goneRows(before, after));

    const left = expectWholeOrGone(world, after);
    const skipped = left.length;
    expect(total(skippedByKey)).toBe(skipped);
    expect(skippedByKey).not.toHaveProperty("rows_left");
    expect(seen.counts.deletedByTable).toEqual(deletedByTable(before, after));
    const bounded = seen.commits.filter(({ isLast }) => !(isLast && hasRing(world)));
    expect(Math.max(...bounded.map(({ rows }) => rows))).toBeLessThanOrEqual(settings.batchSize);

    const detached = skipped > 0 && (await expectDetachedForTheRest(arena, world, left, after));
    if (detached) return `skipped rows${detached}`;
    if (skipped > 0)
      return objection ? "skipped rows, and the plain SQL fails" : "skipped rows although the plain SQL succeeds";
    if (objection) return "deleted all although the plain SQL fails";
    expect(after).toEqual(await arena.contents(world, "twin"));
    // A plan judges each row's updates alone, where a batch may delete the rows to be updated first.
    const isUpdate = (label: string) =>
      world.keys.some(({ number, action }) => action.startsWith("SET") && label.includes(`k${number}`));
    const doubts = Object.keys(plan.skippedByKey);
    if (doubts.length > 0 && doubts.every(isUpdate)) return "same as the plain SQL, where the plan feared an update";
    expect([plan.rowsByTable, plan.skippedByKey]).toEqual([seen.counts.deletedByTable, {}]);
    return `same as the plain SQL${detachedIn(world)}`;
  });
}
