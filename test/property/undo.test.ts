import * as fc from "fast-check";
import { expect, test } from "vitest";
import { requireArchive } from "../../src/archive/archives.ts";
import { checkRestore, restore } from "../../src/archive/restore.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { rowsChanged } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import type { Observer, SavedState } from "../../src/drain/types.ts";
import { DrainError } from "../../src/errors.ts";
import { drainInForeground } from "../../src/foreground/drain.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { migrateStore } from "../../src/store/migrations.ts";
import { storeOn } from "../../src/store/store.ts";
import { configFor, openArena } from "./arena.ts";
import { Crash, outcomesOf, settingsShape } from "./referee.ts";
import { buildWorld, detachingWorldShape, guardedWorldShape, worldShape } from "./world.ts";

const crashes = fc.array(fc.nat({ max: 10 }), { maxLength: 3 });
const faults = fc.record({ draining: crashes, restoring: crashes, givesUp: fc.boolean() });
const retention = { old: { table: "ours.t0", olderThan: "any", where: "id % 3 = 1", vacuum: false, archive: "1 day" } };

test.each(["drain", "run"] as const)("a restore undoes a %s, wherever either crashes", { timeout: 0 }, async (kind) => {
  const arena = await openArena();
  await migrateStore(storeOn(arena.pool));
  const cases = fc.tuple(fc.oneof(worldShape, detachingWorldShape, guardedWorldShape), settingsShape, faults);

  const outcomes = await outcomesOf(cases, 25, async ([shape, settings, { draining, restoring, givesUp }]) => {
    const world = buildWorld(shape, (row) => (kind === "drain" ? row.id === 1 : row.id % 3 === 1));
    await arena.build(world, ["ours"]);
    await arena.database.query("DELETE FROM pgdrain.archives; DELETE FROM pgdrain.drains; DELETE FROM pgdrain.runs");
    const before = await arena.contents(world, "ours");
    const engine = new Engine(arena.pool, parseConfig({ ...settings, ...configFor(world), retention }));

    const seen = { attempts: 0, rows: 0, state: undefined as SavedState | undefined };
    const observer: Observer = {
      async beforeCommit() {
        if (draining.includes(seen.attempts++)) throw new Crash();
      },
      afterCommit(batch) {
        seen.rows += rowsChanged(batch);
        seen.state = batch.state;
      },
    };
    const work = async () => {
      if (kind === "run") return (await runInForeground(engine, "old", { observer })).error;
      const options = { observer, state: seen.state, archiveMs: 86_400_000, goOn: () => true };
      await drainInForeground(engine, { table: "ours.t0", key: 1 }, options);
    };
    let error: unknown;
    for (let left = givesUp ? 0 : draining.length; left >= 0; left--) {
      error = await work().catch((cause) => cause);
      if (!error) break;
      if (!(error instanceof Crash || error instanceof DrainError)) throw error;
    }
    expect(error instanceof DrainError && error.code).not.toBe("archive_bypassed");
    if (error instanceof DrainError && error.code === "archive_needs_key") expect(seen.rows).toBe(0);

    // Work that starts again without its state has an archive of its own.
    const owners = await arena.database.query(
      `SELECT ${kind}_id::text AS id FROM pgdrain.archives ORDER BY archives.id DESC`,
    );
    const restorer = new Engine(arena.pool, parseConfig(settings));
    let attempts = 0;
    const beforeCommit = () => {
      if (restoring.includes(attempts++)) throw new Crash();
    };
    for (const { id } of owners) {
      for (let isDone = false; !isDone; ) {
        const archive = await requireArchive(restorer.db, { kind, id });
        expect(archive.unarchivedByTable).toEqual({});
        await checkRestore(restorer, archive);
        isDone = await restore(restorer, archive, { beforeCommit }).then(
          ({ skippedByTable }) => Boolean(expect(skippedByTable).toEqual({}) ?? true),
          (cause) => (cause instanceof Crash ? false : Promise.reject(cause)),
        );
      }
    }
    expect(await arena.contents(world, "ours")).toEqual(before);
    expect(await arena.database.count("pgdrain.archive_rows")).toBe(0);
    if (seen.rows === 0) return "nothing went";
    return error ? "restored from halfway" : "restored whole";
  });
  expect(outcomes).toContain("restored whole");
});
