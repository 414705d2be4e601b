import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { listArchives, requireArchive } from "../../src/archive/archives.ts";
import { exportArchive } from "../../src/archive/export.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { drain, getDrain, type SavedState } from "../../src/index.ts";
import { pruneExpiredArchives } from "../../src/worker/prune.ts";
import { createMigratedDatabase } from "../support/database.ts";
import { ARCHIVED, contents, DRAIN, drained, newFolder, SCHEMA, undo } from "./support.ts";

test("the slices of drain() share one archive, which a restore closes", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  const slice = (state?: SavedState) =>
    drain(db.pool, { table: "projects", key: 1 }, { ...ARCHIVED, budget: { rows: 4 }, state });
  const first = await slice();
  const second = await slice(first.status === "over_budget" ? first.state : undefined);
  expect(second).toMatchObject({ status: "over_budget", id: "1" });
  await undo(db);
  await expect(slice(second.status === "over_budget" ? second.state : undefined)).rejects.toMatchObject({
    code: "cancelled",
  });
  expect(await contents(db)).toEqual(before);
  expect(await db.query("SELECT status FROM pgdrain.drains")).toEqual([{ status: "cancelled" }]);
});

test("a refused drain leaves no archive", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await expect(drain(db.pool, { table: "projects", key: 9 }, ARCHIVED)).rejects.toMatchObject({ code: "not_found" });
  expect(await db.query("SELECT status FROM pgdrain.drains")).toEqual([{ status: "refused" }]);
  expect(await db.count("pgdrain.archives")).toBe(0);
});

test("an archive does not expire between two calls of drain(), and lasts as long as that of the drain which supersedes it", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const engine = new Engine(db.pool, parseConfig({}));
  const project = { table: "projects", key: 1 };
  await drain(db.pool, project, { ...ARCHIVED, budget: { rows: 8 } });
  await db.query(`UPDATE pgdrain.archives SET written_at = now() - interval '2 days';
    UPDATE pgdrain.drains SET finished_at = now() - interval '2 days'`);
  await pruneExpiredArchives(engine, new AbortController().signal);
  expect(await requireArchive(engine.db, DRAIN)).toMatchObject({ status: "kept", expiresAt: null });

  await drain(db.pool, project, ARCHIVED);
  await pruneExpiredArchives(engine, new AbortController().signal);
  const { error, archive } = await getDrain(db.pool, 1);
  const { finishedAt } = await getDrain(db.pool, 2);
  expect(error?.code).toBe("superseded");
  expect(archive).toMatchObject({
    status: "kept",
    expiresAt: new Date(Date.parse(String(finishedAt)) + 86_400_000).toISOString(),
  });
});

test("skipped references stay in the archive, for an export or another try, until it expires", async () => {
  const { db } = await drained();
  await db.query("UPDATE pins SET a = 3 WHERE id = 2; UPDATE visits SET note = '1' WHERE note IS NULL");
  expect(await undo(db)).toMatchObject({
    status: "incomplete",
    skippedByTable: { "public.pins": 1, "public.visits": 1 },
  });
  const engine = new Engine(db.pool, parseConfig({}));
  const archive = await requireArchive(engine.db, DRAIN);
  expect(archive).toMatchObject({ status: "restored", rows: 2, expiresAt: expect.any(String) });
  const folder = newFolder();
  await exportArchive(engine.db, DRAIN, folder);
  expect(JSON.parse(readFileSync(join(folder, "public.pins.jsonl"), "utf8")).row).toEqual({ id: "2", a: "1" });

  await db.query("UPDATE visits SET note = NULL WHERE note::text = '1'");
  expect(await undo(db)).toMatchObject({ status: "restored", skippedByTable: { "public.pins": 1 } });
  expect(await db.count("visits", "project_id = 1")).toBe(3);

  await db.query(`UPDATE pgdrain.archives SET written_at = now() - interval '2 days';
    UPDATE pgdrain.drains SET finished_at = now() - interval '2 days'`);
  await pruneExpiredArchives(engine, new AbortController().signal);
  expect(await db.count("pgdrain.archive_rows")).toBe(0);
});

test("an archive is pruned once its time has passed since the work ended", async () => {
  const { db } = await drained();
  const engine = new Engine(db.pool, parseConfig({}));
  const prune = async (change: string) => {
    await db.query(change);
    await pruneExpiredArchives(engine, new AbortController().signal);
    return [(await listArchives(engine.db)).length, (await db.count("pgdrain.archive_rows")) > 0];
  };
  expect(await prune("UPDATE pgdrain.archives SET written_at = now() - interval '2 days'")).toEqual([1, true]);
  expect(
    await prune("UPDATE pgdrain.drains SET status = 'running', finished_at = NULL, alive_until = 'infinity'"),
  ).toEqual([1, true]);
  expect(
    await prune("UPDATE pgdrain.drains SET status = 'completed', finished_at = now() - interval '2 days'"),
  ).toEqual([0, false]);
});
