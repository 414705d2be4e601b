import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { dropArchive, listArchives, type Owner } from "../../src/archive/archives.ts";
import { checkRestore } from "../../src/archive/check.ts";
import { exportArchive } from "../../src/archive/export.ts";
import { importArchive } from "../../src/archive/import.ts";
import { restore } from "../../src/archive/restore.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { rowsChanged } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import type { Observer, SavedState } from "../../src/drain/types.ts";
import { DrainError } from "../../src/errors.ts";
import { drainInForeground } from "../../src/foreground/drain.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { migrateStore } from "../../src/store/migrations.ts";
import { storeOn } from "../../src/store/store.ts";
import { afterTest } from "../support/overlap.ts";
import { configFor, openArena } from "./arena.ts";
import { Crash, outcomesOf, settingsShape } from "./referee.ts";
import { buildWorld, detachingWorldShape, guardedWorldShape, type ValueOf, worldShape } from "./world.ts";

const crashes = fc.array(fc.nat({ max: 10 }), { maxLength: 3 });
const storyShape = fc.record({
  /** The first work is a drain of row 1 or a run. The second drains a row of any table meanwhile. */
  isRun: fc.boolean(),
  second: fc.option(fc.record({ table: fc.nat({ max: 4 }), key: fc.integer({ min: 1, max: 3 }) }), { freq: 4 }),
  draining: fc.array(fc.noBias(fc.nat({ max: 5 })), { maxLength: 3, size: "max" }),
  /** After a crash, the work ends there, goes on from its state, or starts anew with a record of its own. */
  afterCrash: fc.constantFrom("gives up", "goes on", "starts anew", "starts anew"),
  /** For each archive in turn, whether it goes through a folder. */
  isShelved: fc.array(fc.boolean(), { minLength: 3, maxLength: 3 }),
  restoring: crashes,
  /** Whose session has the odd settings. */
  isOdd: fc.constantFrom("drain", "restore"),
});
type Story = ValueOf<typeof storyShape>;

const ODD_SETTINGS =
  "-c timezone=Asia/Kathmandu -c datestyle=SQL,DMY -c intervalstyle=sql_standard -c extra_float_digits=-3 -c bytea_output=escape -c search_path=ours";
const retention = { old: { table: "ours.t0", olderThan: "any", where: "id % 3 = 1", vacuum: false, archive: "1 day" } };

/** Works one slice at a time, so that two of them can take turns. Gives the rows that it has changed. */
async function* work(engine: Engine, parent: { table: string; key: number } | undefined, story: Story) {
  let attempts = 0;
  let state: SavedState | undefined;
  let rows = 0;
  const observer: Observer = {
    async beforeCommit() {
      if (story.draining.includes(attempts++)) throw new Crash();
    },
    afterCommit(batch) {
      rows += rowsChanged(batch);
      state = batch.state;
    },
  };
  const slice = async () => {
    if (!parent) return (await runInForeground(engine, "old", { observer })).error ?? "completed";
    const result = await drainInForeground(engine, parent, { observer, state, archiveMs: 86_400_000 });
    if (result.status === "over_budget") state = result.state;
    return result.status;
  };
  for (let crashesLeft = story.afterCrash === "gives up" ? 0 : story.draining.length; ; yield) {
    const outcome = await slice().catch((cause) => cause);
    if (outcome === "over_budget") continue;
    if (outcome === "completed") return rows;
    if (!(outcome instanceof Crash || outcome instanceof DrainError)) throw outcome;
    expect((outcome as DrainError).code).not.toBe("archive_bypassed");
    if ((outcome as DrainError).code === "archive_needs_key") expect(rows).toBe(0);
    if (crashesLeft-- === 0) return rows;
    if (story.afterCrash === "starts anew") state = undefined;
  }
}

test("a restore undoes work that overlapped, crashed, was repeated or was exported", { timeout: 0 }, async () => {
  const arena = await openArena();
  await migrateStore(storeOn(arena.pool));
  const oddPool = arena.database.openPool({ options: ODD_SETTINGS });
  const shelf = mkdtempSync(join(tmpdir(), "undo-"));
  afterTest(() => rmSync(shelf, { recursive: true }));
  const cases = fc.tuple(fc.oneof(worldShape, detachingWorldShape, guardedWorldShape), settingsShape, storyShape);

  const outcomes = await outcomesOf(cases, 40, async ([shape, settings, story]) => {
    // Small tables keep a case cheap.
    const tables = shape.tables.map((table) => ({ ...table, rows: 2 + (table.rows % 9) }));
    const world = buildWorld({ ...shape, tables }, (row) => (story.isRun ? row.id % 3 === 1 : row.id === 1));
    await arena.build(world, ["ours"]);
    await arena.database.query("DELETE FROM pgdrain.archives; DELETE FROM pgdrain.drains; DELETE FROM pgdrain.runs");
    const before = await arena.contents(world, "ours");
    const poolFor = (part: Story["isOdd"]) => (story.isOdd === part ? oddPool : arena.pool);
    const config = { ...settings, budget: { rows: settings.budget.rows }, ...configFor(world) };

    const engine = new Engine(poolFor("drain"), parseConfig({ ...config, retention }));
    const second = story.second && { ...story.second, table: `ours.t${story.second.table % world.tables.length}` };
    const parents = [story.isRun ? undefined : { table: "ours.t0", key: 1 }, ...(second ? [second] : [])];
    const turns = parents.map((parent) => work(engine, parent, story));
    let rows = 0;
    for (let turn = turns.shift(); turn; turn = turns.shift()) {
      const { done, value } = await turn.next();
      if (done) rows += value;
      else turns.push(turn);
    }

    // Only the latest attempt at each work is named.
    const restorer = new Engine(poolFor("restore"), parseConfig(config));
    const archives = await listArchives(restorer.db);
    const latest = archives.filter(
      ({ kind, id }) => !archives.some((each) => each.kind === kind && each.earlier.includes(id)),
    );
    const owners: Owner[] = [];
    for (const [i, archive] of latest.entries()) {
      expect([archive.unarchivedByTable, archive.lacks]).toEqual([{}, []]);
      const own = archives.filter(
        ({ kind, id }) => kind === archive.kind && [archive.id, ...archive.earlier].includes(id),
      );
      const isShared = (id: string) => latest.some((each) => each !== archive && each.earlier.includes(id));
      if (!story.isShelved[i] || archive.earlier.some(isShared)) {
        owners.push(archive);
        continue;
      }
      const folder = mkdtempSync(join(shelf, "export-"));
      await exportArchive(engine.db, archive, folder);
      for (const { archiveId } of own) await dropArchive(engine.db, archiveId);
      owners.push(await importArchive(restorer, folder));
    }

    let attempts = 0;
    const beforeCommit = () => {
      if (story.restoring.includes(attempts++)) throw new Crash();
    };
    for (let isDone = owners.length === 0; !isDone; ) {
      const result = await restore(restorer, await checkRestore(restorer, owners), { beforeCommit }).catch((cause) =>
        cause instanceof Crash ? undefined : Promise.reject(cause),
      );
      if (result) expect([result.status, result.skippedByTable]).toEqual(["restored", {}]);
      isDone = !!result;
    }
    expect(await arena.contents(world, "ours")).toEqual(before);
    expect(await arena.database.count("pgdrain.archive_rows")).toBe(0);
    if (rows === 0) return "nothing went";
    const count = (some: typeof archives) => Math.min(2, some.filter((archive) => archive.rows > 0).length);
    const isRepeated = latest.some(({ earlier }) => earlier.length > 0);
    return `${count(latest)} at once${isRepeated ? ", repeated" : ""}${owners.some((owner) => !latest.includes(owner)) ? ", imported" : ""}`;
  });
  expect(outcomes.join()).toContain("2 at once");
});
