import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openArchive } from "../../src/archive/archives.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { enqueue, getDrain } from "../../src/index.ts";
import { pauseDrain, resumeDrain } from "../../src/store/pauses.ts";
import { storeOn } from "../../src/store/store.ts";
import { ARCHIVED, contents, DRAIN, drained, newFolder, SCHEMA, undo } from "../archive/support.ts";
import { runCommand } from "../support/command.ts";
import { createMigratedDatabase } from "../support/database.ts";

test("the commands archive, list, export, restore and drop", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  const cli = (line: string) => runCommand([...line.split(" "), "--json"], { url: db.url, config: {} });
  const folder = newFolder();

  expect(await cli("run projects --where id<>2 --archive 1d --yes")).toMatchObject({ code: 0, json: { id: "1" } });
  expect((await cli("archive list")).json.archives).toMatchObject([
    { ...DRAIN, status: "kept", expiresAt: expect.any(String) },
  ]);
  expect((await cli(`archive export 1 --to ${folder}`)).json.rowsByFile["public.issues.jsonl"]).toBe(20);
  expect(readFileSync(join(folder, "public.projects.jsonl"), "utf8")).toContain(
    '{"change":"delete","row":{"id":"3","name":"c","owner":null}}\n',
  );
  expect(await cli(`archive export 1 --to ${folder}`)).toMatchObject({ code: 2 });
  expect(await cli("restore 1 --yes")).toMatchObject({ code: 0, json: { insertedByTable: { "public.issues": 20 } } });
  expect(await contents(db)).toEqual(before);
  const time = expect.stringMatching(/^[\d-]+T[\d:]+\.\d{3}Z$/);
  expect((await cli("show 1")).json).toMatchObject({
    status: "completed",
    finishedAt: time,
    archive: { status: "restored", rows: 0, restore: { startedAt: time, finishedAt: time } },
  });

  await cli("run projects 1 --archive 1d --yes");
  expect(await cli("archive drop 2 --yes")).toMatchObject({ code: 0 });
  expect(await db.count("pgdrain.archive_rows")).toBe(0);
  expect(await cli("restore 2 --yes")).toMatchObject({ code: 3, json: { error: { code: "no_archive" } } });
});

test("workers archive queued drains and runs, and a run's policy must not take its rows again", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  const old = { table: "issues", olderThan: "any", where: "project_id = 2", archive: "1 day" };
  const config = { ...ARCHIVED, retention: { old }, http: { port: 0 } };
  for (const line of ["enqueue projects 1 --yes", "retention enqueue old --yes", "worker --once"])
    expect(await runCommand(line.split(" "), { url: db.url, config })).toMatchObject({ code: 0 });
  expect(await db.count("issues")).toBe(0);
  const run = { run: 1 };
  await expect(undo(db, config, run)).rejects.toMatchObject({ code: "deleted_again" });
  await db.query("INSERT INTO pgdrain.pauses VALUES ('old')");
  await undo(db, config, run);
  await undo(db, config);
  expect(await contents(db)).toEqual(before);
});

test("a queued drain that is refused leaves no archive", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const { id } = await enqueue(db.pool, { table: "projects", key: 1 });
  await db.query("CREATE TABLE invoices (project_id int REFERENCES projects); INSERT INTO invoices VALUES (1)");
  await runCommand(["worker", "--once"], { url: db.url, config: { ...ARCHIVED, http: { port: 0 } } });
  expect(await getDrain(db.pool, id)).toMatchObject({ status: "refused" });
  expect(await db.count("pgdrain.archives")).toBe(0);
});

test("the archive of a paused queued drain can be erased, and the drain then deletes no more", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const config = { ...ARCHIVED, http: { port: 0 } };
  const cli = (line: string) => runCommand([...line.split(" "), "--json"], { url: db.url, config });
  await enqueue(db.pool, { table: "projects", key: 1 });
  await openArchive(new Engine(db.pool, parseConfig({})).db, DRAIN, 1_000);
  expect((await cli("archive drop 1 --yes")).json.error.code).toBe("unfinished");
  await pauseDrain(storeOn(db.pool), 1n);
  expect((await cli("archive drop 1 --yes")).json.status).toBe("dropped");
  await resumeDrain(storeOn(db.pool), 1n);
  await cli("worker --once");
  expect((await getDrain(db.pool, 1)).error?.code).toBe("archive_closed");
  expect(await db.count("issues")).toBe(40);
});

test("a restore that leaves rows behind exits with 1, and bad flags with 2", async () => {
  const { db } = await drained(
    "ALTER TABLE issues ADD author int REFERENCES users; INSERT INTO users VALUES (2); UPDATE issues SET author = 2 WHERE id = 2;",
  );
  await db.query("DELETE FROM users WHERE id = 2");
  const cli = (...args: string[]) => runCommand(["restore", ...args, "--yes"], { url: db.url, config: {} });
  expect(await cli("1", "--using", "issues.title")).toMatchObject({ code: 2 });
  expect(await cli("1", "--skip-missing", "--using", 'issues."title" = upper(title)')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("Restored only a part of drain 1"),
  });
  expect(await db.count("issues", "title = 'SECRET'")).toBe(19);
});
