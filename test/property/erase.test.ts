import * as fc from "fast-check";
import { expect, test } from "vitest";
import { readWhole } from "../../src/archive/archives.ts";
import { erase, planErasure } from "../../src/archive/erase.ts";
import { ArchiveSearch } from "../../src/archive/rows/search.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { raw, sql } from "../../src/db/sql.ts";
import { Engine } from "../../src/drain/engine.ts";
import { DrainError } from "../../src/errors.ts";
import { drainInForeground } from "../../src/foreground/drain.ts";
import { migrateStore } from "../../src/store/migrations.ts";
import { storeOn } from "../../src/store/store.ts";
import { configFor, openArena } from "./arena.ts";
import { outcomesOf } from "./referee.ts";
import { buildWorld, detachingWorldShape, worldShape } from "./world.ts";

const storyShape = fc.record({
  /** The rows that are drained with an archive first. */
  archived: fc.array(fc.record({ table: fc.nat({ max: 3 }), key: fc.integer({ min: 1, max: 4 }) }), {
    minLength: 1,
    maxLength: 3,
  }),
  /** Row 1 is then drained without one, before it is erased from the archives. */
  isDrained: fc.boolean(),
});

/** The deleted rows in all archives, as `t1 7`. */
function archivedRows({ db }: Engine) {
  return readWhole(db, async (tx) => {
    const names: string[] = [];
    for (const rows of (await ArchiveSearch.open(tx, raw("NOT shape ? 'update'"))).all)
      for (const [id] of await tx.rows(sql`SELECT id FROM ${rows.asTable("id")}`))
        names.push(`${rows.target.alias} ${id}`);
    return names.sort();
  });
}

test("an erasure takes no row of another, and says erased only if none of its own is left", {
  timeout: 0,
}, async () => {
  const arena = await openArena();
  await migrateStore(storeOn(arena.pool));
  const cases = fc.tuple(fc.oneof(worldShape, detachingWorldShape), storyShape);

  const outcomes = await outcomesOf(cases, 20, async ([shape, story]) => {
    const tables = shape.tables.map((table) => ({ ...table, rows: 2 + (table.rows % 9) }));
    const world = buildWorld({ ...shape, tables }, (row) => row.id === 1);
    await arena.build(world, ["ours"]);
    await arena.database.query(
      "TRUNCATE pgdrain.archive_rows; DELETE FROM pgdrain.archives; DELETE FROM pgdrain.drains",
    );
    const engine = new Engine(arena.pool, parseConfig(configFor(world)));
    const drain = (table: number, key: number, archiveMs?: number) =>
      drainInForeground(engine, { table: `ours.t${table}`, key }, { archiveMs }).catch((error) =>
        error instanceof DrainError ? undefined : Promise.reject(error),
      );
    for (const { table, key } of story.archived) await drain((1 + table) % world.tables.length, key, 86_400_000);
    if (story.isDrained) await drain(0, 1);

    const before = await archivedRows(engine);
    const schema = await engine.schema({ table: ["ours.t0"] });
    const { status } = await erase(engine, await planErasure(engine, schema, { id: "1" }));
    const after = await archivedRows(engine);
    const own = new Set([...world.doomedBy(world.roots).keys()].map(({ table, id }) => `t${table} ${id}`));
    expect(after.filter((name) => !own.has(name))).toEqual(before.filter((name) => !own.has(name)));
    const left = after.filter((name) => own.has(name));
    if (status === "erased") expect(left).toEqual([]);
    return `${status}, ${after.length < before.length ? "some" : "none"} taken, ${left.length > 0 ? "some" : "none"} left`;
  });
  expect(outcomes.join()).toContain("erased, some taken");
});
