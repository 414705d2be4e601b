import { isDeepStrictEqual } from "node:util";
import * as fc from "fast-check";
import type pg from "pg";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { drainSlice } from "../../src/drain/drain.ts";
import { Engine } from "../../src/drain/engine.ts";
import type { Observer, SavedState } from "../../src/index.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { openRelay } from "../support/relay.ts";
import { configFor, deletedByTable, goneRows, openArena } from "./arena.ts";
import { ENDLESS_MS, outcomesOf, settingsShape } from "./referee.ts";
import { doomedIn, hasRingAmong, referencesOf, type Snapshot, snapshotOf, withAncestors } from "./snapshot.ts";
import { buildWorld, unprotected, type World, worldShape } from "./world.ts";
import { openWriter, statementFor, type Write, writeShape } from "./writer.ts";

// No twin can say how work beside a writer must end. So each batch is judged just before its commit, while the writer
// is idle or waits for it: its own view of the rows differs from everyone else's by exactly what it has done.

/** A batch may delete doomed rows, and must then leave none pointing at them. It may set a key to a doomed row to NULL. */
function expectOnlyWhatBelongs(world: World, outside: Snapshot, inside: Snapshot, doomed: Set<string>) {
  const gone = goneRows(outside, inside);
  expect(
    gone.filter((name) => !doomed.has(name)),
    "rows that went and were not doomed",
  ).toEqual([]);
  for (const [name, row] of inside) {
    const old = outside.get(name);
    const detached = (old ? referencesOf(world, old) : [])
      .filter(({ key, column, target }) => !key.cascades && doomed.has(target) && row[column] === null)
      .map(({ column }) => [column, null]);
    const expected = { ...old, ...Object.fromEntries(detached) };
    if (!isDeepStrictEqual(row, expected)) expect(row, name).toEqual(expected);
  }
  const dangling = [...inside].filter(([, row]) =>
    referencesOf(world, row).some(({ target }) => gone.includes(target)),
  );
  expect(dangling, "rows that point at one that went").toEqual([]);
}

async function drainToEnd(engine: Engine, observer: Observer) {
  const signal = AbortSignal.timeout(ENDLESS_MS);
  for (let state: SavedState | undefined; !signal.aborted; ) {
    const result = await drainSlice(engine, { table: "ours.t0", key: 1 }, { state, observer, signal });
    if (result.status === "completed") return;
    state = JSON.parse(JSON.stringify(result.state));
  }
  throw new Error("The drain does not end.");
}

async function expireAll(engine: Engine, observer: Observer) {
  const { error } = await runPolicy(engine, "old", { observer, signal: AbortSignal.timeout(ENDLESS_MS) });
  if (error) throw error;
}

test.for([
  ["a drain", 60],
  ["retention", 30],
] as const)("beside a writer, each batch of %s takes only what belongs", { timeout: 0 }, async ([work, runs]) => {
  const arena = await openArena();
  const relay = await openRelay(arena.database);
  const writer = await openWriter(arena.database);
  const writes = fc.array(writeShape, { minLength: 3, maxLength: 12, size: "max" });
  const worlds = worldShape.filter(({ tables }) => tables.length > 1).map(unprotected);
  const cases = fc.tuple(worlds, settingsShape, writes, fc.nat({ max: 9 }));

  const outcomes = await outcomesOf(cases, runs, async ([shape, settings, drawn, hooked]) => {
    const world = buildWorld(shape, () => false);
    await arena.build(world, ["ours"]);
    const before = await snapshotOf(world, arena.pool);
    const gone: string[] = [];
    const rootsIn = (snapshot: Snapshot) =>
      work === "a drain"
        ? ["t0 1"]
        : [...snapshot].filter(([, row]) => row.table === 0 && row.at < "2010").map(([name]) => name);

    const due = [...drawn];
    let waited = 0;
    let isJudging = false;
    async function write(moment: Write["moment"], tx?: pg.ClientBase) {
      if (due[0]?.moment !== moment || (moment === "round trip" && waited++ < due[0].after)) return;
      if (!(await writer.settle())) return;
      const now = await snapshotOf(world, arena.pool);
      // A write at a commit aims at what the batch must have locked: the rows that it deleted, or those above them.
      const deleted = tx ? goneRows(now, await snapshotOf(world, tx)) : [];
      const above = [...withAncestors(world, now, deleted)].filter((name) => !deleted.includes(name));
      const focus = tx && new Set(due[0].kind === "move out" && above.length > 1 ? above : [...deleted, ...above]);
      const statement = statementFor(due.shift() as Write, world, now, doomedIn(world, now, rootsIn(now)), focus);
      waited = 0;
      if (statement) await writer.start(statement);
    }

    let pending: string[] = [];
    const observer: Observer = {
      async beforeCommit(tx, batch) {
        isJudging = true;
        await write("commit", tx);
        await writer.settle();
        const [outside, inside] = await Promise.all([snapshotOf(world, arena.pool), snapshotOf(world, tx)]);
        isJudging = false;

        const roots = rootsIn(outside);
        expectOnlyWhatBelongs(world, outside, inside, doomedIn(world, outside, roots));
        expect(batch.deletedByTable).toEqual(deletedByTable(outside, inside));
        pending = goneRows(outside, inside);
        const changed = [...outside].filter(([name, row]) => !isDeepStrictEqual(row, inside.get(name)));
        const mayExceed = roots.some((root) => pending.includes(root)) && hasRingAmong(world, outside, pending);
        if (!mayExceed) expect(changed.length, "rows in one batch").toBeLessThanOrEqual(settings.batchSize);
      },
      afterCommit: () => void gone.push(...pending),
    };

    const hooks = hooked < world.tables.length ? { [`ours.t${hooked}`]: { columns: ["id"], beforeDelete() {} } } : {};
    const retention = {
      old: { table: "ours.t0", column: "at", olderThan: "7 days", vacuum: false, takeUnexpired: true },
    };
    const config = parseConfig({ ...settings, connections: 1, ...configFor(world), hooks, retention });
    const engine = new Engine(relay.pool, config);
    // Loaded first, so that the writes do not all fall before the first batch.
    await engine.schema({ table: ["ours.t0"] });
    relay.before = () => isJudging || write("round trip");
    await (work === "a drain" ? drainToEnd : expireAll)(engine, observer);
    due.length = 0;
    const { inserted, errors, written, blocked } = await writer.finish();
    // An expired row that an update has moved behind the cursor is the next run's.
    if (work === "retention" && rootsIn(await snapshotOf(world, arena.pool)).length > 0)
      await expireAll(engine, observer);

    const after = await snapshotOf(world, arena.pool);
    expect(errors).toEqual([]);
    expect(
      [...doomedIn(world, after, rootsIn(after))].filter((name) => after.has(name)),
      "doomed rows",
    ).toEqual([]);
    expect([...after.keys(), ...gone].sort(), "each row stays or is counted").toEqual(
      [...before.keys(), ...inserted].sort(),
    );
    await arena.expectSound(world, gone);
    if (blocked > 0) return "a write waited for a batch";
    return written > 0 ? "no write had to wait" : "nothing was written";
  });
  expect(outcomes).toEqual(expect.arrayContaining(["a write waited for a batch", "no write had to wait"]));
});
