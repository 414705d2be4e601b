import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { exportParent } from "../../src/export/export.ts";
import { drain } from "../../src/index.ts";
import { newFolder, rowsIn } from "../export/support.ts";
import { configFor, openArena } from "./arena.ts";
import { outcomesOf } from "./referee.ts";
import { buildWorld, detachingWorldShape, worldShape } from "./world.ts";

const PARENT = { table: "ours.t0", key: 1 };

test("an export has each row that the drain then deletes or updates, once and whole", { timeout: 0 }, async () => {
  const arena = await openArena();
  // A row's xmin shows an update that leaves its values as they were.
  const versions = async (tables: number) => {
    const selects = Array.from(
      { length: tables },
      (_, i) => `SELECT 'ours.t${i}' AS label, xmin::text AS version, * FROM ours.t${i}`,
    );
    const types = { getTypeParser: () => String };
    const results = [await arena.pool.query({ text: selects.join(";"), types })].flat();
    return results.flatMap(({ rows }) => rows);
  };
  const sorted = (rows) => rows.map((row) => JSON.stringify(row)).sort();

  const cases = fc.tuple(fc.oneof(worldShape, detachingWorldShape), fc.constantFrom(1, 2, 5, 12, 1_000));
  const outcomes = await outcomesOf(cases, 60, async ([shape, rowsAStep]) => {
    const world = buildWorld(shape, (row) => row.id === 1);
    await arena.build(world, ["ours"]);
    const [before, to] = [await versions(world.tables.length), newFolder()];
    await exportParent(new Engine(arena.pool, parseConfig(configFor(world))), PARENT, { to }, rowsAStep);
    const exported = Object.entries(rowsIn(to)).flatMap(([label, rows]) => rows.map((row) => ({ label, ...row })));
    const outcome = await drain(arena.pool, PARENT, configFor(world)).catch((error) => error);
    if (outcome.kind === "refused") return "the drain is refused";
    expect(outcome.status, outcome.message).toBe("completed");

    const after = new Set(sorted(await versions(world.tables.length)));
    const changed = before.filter((row) => !after.has(JSON.stringify(row)));
    expect(sorted(exported)).toEqual(sorted(changed.map(({ version: _, ...row }) => row)));
    return Object.keys(outcome.updatedByTable).length > 0 ? "rows deleted and updated" : "rows deleted";
  });
  expect(outcomes).toEqual(expect.arrayContaining(["rows deleted", "rows deleted and updated"]));
});
