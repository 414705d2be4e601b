import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { drainSlice } from "../../src/drain/drain.ts";
import { Engine } from "../../src/drain/engine.ts";
import type { SavedState } from "../../src/drain/types.ts";
import { DrainError, errorsAmong } from "../../src/errors.ts";
import { planDrain } from "../../src/plan/drain.ts";
import { changedRows, configFor, deletedByTable, detachByHand, goneRows, openArena } from "./arena.ts";
import { Crash, outcomesOf, referee, settingsShape } from "./referee.ts";
import { guardedRowsBlock } from "./triggers.ts";
import {
  buildWorld,
  detachingWorldShape,
  guardedWorldShape,
  hasRing,
  type Row,
  tripsOverItself,
  worldShape,
} from "./world.ts";

const interruptions = fc.record({
  crashAt: fc.array(fc.nat({ max: 15 }), { maxLength: 3 }),
  /** After a crash, start again without the saved state, as a second `pg-drain run` does. */
  losesState: fc.boolean(),
});

test("a drain leaves what a native DELETE leaves, or refuses with nothing changed", { timeout: 0 }, async () => {
  const outcomes = await drainOutcomes(worldShape, 100);
  expect(outcomes).toEqual(expect.arrayContaining(["drained in batches", "refused like the server"]));
});

test("so does one that meets triggers that allow only a cascade", { timeout: 0 }, async () => {
  const outcomes = await drainOutcomes(guardedWorldShape, 50);
  expect(outcomes).toEqual(expect.arrayContaining(["drained in batches, guarded rows too", "refused for a guard"]));
});

test("so does one with detach, against an UPDATE and then the DELETE", { timeout: 0 }, async () => {
  const outcomes = await drainOutcomes(detachingWorldShape, 60);
  expect(outcomes).toEqual(expect.arrayContaining(["drained in batches, rows detached", "refused for a placeholder"]));
});

async function drainOutcomes(worlds: typeof worldShape, runs: number) {
  const arena = await openArena();
  const cases = fc.tuple(worlds, settingsShape, interruptions, fc.nat({ max: 9 }));

  return outcomesOf(cases, runs, async ([shape, settings, faults, hooked]) => {
    const world = buildWorld(shape, (row) => row.id === 1);
    await arena.build(world);
    const before = await arena.contents(world, "ours");
    const objection = await arena.onTwin(`${detachByHand(world)} DELETE FROM twin.t0 WHERE id = 1`);
    const native = await arena.contents(world, "twin");

    const hooks =
      hooked < Math.min(2, world.tables.length)
        ? { [`ours.t${world.tables.length - 1 - hooked}`]: { columns: ["id"], beforeDelete: () => {} } }
        : {};
    const engine = new Engine(arena.pool, parseConfig({ ...settings, ...configFor(world), hooks }));
    const plan =
      hooked % 2 === 0 ? await planDrain(engine.db, await engine.schema({ table: ["ours.t0"] }), 1) : undefined;
    const { observer, seen } = referee(arena, world, before, faults.crashAt);

    async function drainToEnd(): Promise<DrainError | undefined> {
      let state: SavedState | undefined;
      for (let slices = 0; slices < 20_000; slices++) {
        try {
          const ifExists = seen.commits.length > 0;
          const result = await drainSlice(engine, { table: "ours.t0", key: 1 }, { state, observer, ifExists });
          expect(result.partial).toBe(false);
          if (result.status === "completed") return undefined;
          state = JSON.parse(JSON.stringify(result.state));
        } catch (error) {
          if (error instanceof DrainError) return error;
          if (!(error instanceof Crash)) throw error;
          state = faults.losesState ? undefined : seen.state;
        }
      }
      throw new Error("The drain does not end.");
    }
    const error = await drainToEnd();
    const after = await arena.contents(world, "ours");
    await arena.expectSound(world, goneRows(before, after));

    const doomed = world.doomedBy(world.roots);
    const losesPlaceholder = world.keys.some(
      (key) => key.detach === "to row 2" && doomed.has(world.rows[key.parent][1]),
    );
    expect(error?.findings.some(({ code }) => code === "placeholder_goes") ?? false, error?.message).toBe(
      losesPlaceholder,
    );

    if (error) {
      expect(error.kind, error.message).toBe("refused");
      expect(after, error.message).toEqual(before);
      const isForeseeable = !(objection && tripsOverItself(world, objection));
      if (plan && isForeseeable) expect(plan.status, error.message).toBe("refused");
      if (losesPlaceholder) return "refused for a placeholder";
      if (error.findings.some(({ code }) => code === "cascade_only_blocks")) {
        expect(guardedRowsBlock(world), error.message).toBe(true);
        if (!objection) return "refused for guarded rows that hold up others";
      }
      if (!objection && error.message.includes("only_by_cascade")) {
        const isOneDelete = world.keys.every((key) => key.configured === "no");
        const isOnlyCause = errorsAmong(error.findings).every(({ problem }) => problem.includes("only_by_cascade"));
        if (isOneDelete && isOnlyCause)
          expect(changedRows(before, native), error.message).toBeGreaterThan(settings.batchSize);
        return "refused for a guard";
      }
      return objection ? "refused like the server" : `refused although the server succeeds: ${error.code}`;
    }
    // A link has no say in an update of its target, but the foreign key that stands for it in the twin has.
    const isTwinsOwn = /^update .* constraint "link_/.test(objection?.message ?? "");
    if (objection && (isTwinsOwn || tripsOverItself(world, objection))) {
      expect(after.size).toBe(before.size - doomed.size);
      return isTwinsOwn
        ? "drained, with no twin to compare"
        : "drained although the server trips over its own SET NULL";
    }
    expect(objection?.message).toBeUndefined();
    expect(after).toEqual(native);
    expect(seen.counts.deletedByTable).toEqual(deletedByTable(before, after));
    if (plan?.status === "ready") expect(plan.rowsByTable).toEqual(seen.counts.deletedByTable);
    const bounded = seen.commits.filter(({ isLast }) => !(isLast && hasRing(world)));
    expect(Math.max(...bounded.map(({ rows }) => rows))).toBeLessThanOrEqual(settings.batchSize);
    const isGuarded = ({ table, id }: Row) => id % (world.tables[table].guard?.every ?? Number.NaN) === 0;
    const guarded = [...doomed.keys()].some(isGuarded) ? ", guarded rows too" : "";
    const detached = /\{\d/.test(detachByHand(world)) ? ", rows detached" : "";
    return `drained ${seen.commits.length > 1 ? "in batches" : "at once"}${guarded}${detached}`;
  });
}
