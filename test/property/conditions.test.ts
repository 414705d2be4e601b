import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { commitOnceWaitedFor } from "../support/application.ts";
import { openRelay } from "../support/relay.ts";
import { drainAll } from "../support/twin.ts";
import { configFor, openArena } from "./arena.ts";
import { outcomesOf, settingsShape } from "./referee.ts";
import { buildWorld, unprotected, worldShape } from "./world.ts";

// The condition is that nothing new lies below the row. The application inserts such a row before some round trip, and
// commits as soon as the work waits for it, which is after the statement that waits has taken its snapshot.

const NEW_ID = 100;

test.for([
  ["a drain's guard", 40],
  ["a policy's where", 30],
] as const)("an insert that makes %s false is never deleted", { timeout: 0 }, async ([work, runs]) => {
  const arena = await openArena();
  const relay = await openRelay(arena.database);
  const application = await arena.database.connect();
  const worlds = worldShape.filter(({ tables }) => tables.length > 1).map(unprotected);
  const draw = fc.noBias(fc.nat({ max: 999 }));
  const cases = fc.tuple(worlds, settingsShape, draw, draw, fc.noBias(fc.nat({ max: 12 })));
  const isDrain = work === "a drain's guard";

  const outcomes = await outcomesOf(cases, runs, async ([shape, settings, way, place, roundTrips]) => {
    const world = buildWorld(shape, (row) => (isDrain ? row.id === 1 : row.isOld));
    // A link takes no lock, so nothing waits for an insert there.
    const keys = world.keys.filter((key) => key.cascades && key.configured !== "link");
    const direct = keys.filter(({ parent }) => parent === 0);
    const deeper = direct.flatMap((upper) =>
      keys.filter((key) => key.parent === upper.child).map((key) => [upper, key]),
    );
    const ways = [...direct.map((key) => [key]), ...(isDrain ? deeper : [])];
    const [upper, lower] = ways[way % ways.length] ?? [];
    const key = lower ?? upper;
    // In a policy, another expired row's cascade could take the row above the new one.
    if (!key || (!isDrain && world.keys.some((each) => each.cascades && each.child === 0))) return "no such way";
    const targets = lower
      ? world.rows[upper.child].filter((row) => world.roots.includes(row.targets.get(upper.number)))
      : world.roots;
    const target = targets[place % targets.length];
    if (!target) return "no such way";

    await arena.build(world, ["ours"]);
    const tables = lower
      ? `ours.t${upper.child} above JOIN ours.t${key.child} new ON new.k${key.number} = above.id`
      : `ours.t${key.child} new`;
    const where = `NOT EXISTS (SELECT FROM ${tables} WHERE ${lower ? "above" : "new"}.k${upper.number} = t0.id AND new.id = ${NEW_ID})`;
    const values = world.keys
      .filter(({ child }) => child === key.child)
      .map((own) => (own === key ? target.id : "NULL"));

    let committed: Promise<unknown> | undefined;
    let passed = 0;
    relay.before = async () => {
      if (passed++ !== roundTrips) return;
      try {
        await application.query(`BEGIN; SET LOCAL lock_timeout = 1; SET CONSTRAINTS ALL IMMEDIATE;
          INSERT INTO ours.t${key.child} VALUES (${NEW_ID}, ${target.tenant}, '2999-01-01', ${values})`);
        committed = commitOnceWaitedFor(application, 100);
      } catch {
        await application.query("ROLLBACK");
      }
    };
    const config = { ...settings, ...configFor(world), connections: 1 };
    const old = { table: "ours.t0", column: "at", olderThan: "7 days", where, vacuum: false };
    // Most round trips before the first batch only read the catalog.
    passed = -(way % 2) * (isDrain ? 6 : 20) - (isDrain ? 10 : 40);
    const error = isDrain
      ? await drainAll(relay, { ...config, parents: { "ours.t0": { where } } }, { table: "ours.t0", key: 1 }).then(
          () => undefined,
          (thrown) => thrown,
        )
      : (await runPolicy(new Engine(relay.pool, parseConfig({ ...config, retention: { old } })), "old")).error;
    relay.before = () => {};
    await committed;

    if (!committed) {
      expect(error).toBeUndefined();
      return "the insert came too late";
    }
    expect(await arena.database.count(`ours.t${key.child}`, `id = ${NEW_ID}`), "the new row").toBe(1);
    expect(error?.code).toBe(isDrain ? "guard_fails" : undefined);
    return "the new row stayed";
  });
  expect(outcomes).toContain("the new row stayed");
});
