import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { migrate } from "../../src/worker/index.ts";
import { temporaryFolder } from "../package/consumer.ts";
import { type CommandOptions, runCommand } from "../support/command.ts";
import { trigger } from "../support/twin.ts";
import { CONFIG, PROJECT_ROWS, projectsDatabase } from "./fixture.ts";

async function setUp(options: CommandOptions = {}) {
  const db = await projectsDatabase();
  const text = (command: string) => runCommand(command.split(" "), { url: db.url, ...options });
  return { db, text, json: (command: string) => text(`${command} --json`) };
}

test("plan draws the tree as text, Mermaid, SQL and JSON, and changes nothing", async () => {
  const { db, text, json } = await setUp();
  const before = await db.contents();
  const [tree, mermaid, sql, ready, refused] = await Promise.all([
    text("plan projects 1 --all"),
    text("plan projects --format mermaid"),
    text("plan projects --sql"),
    json("plan projects 1"),
    json("plan projects 3"),
  ]);
  expect(tree.stdout).toContain("└─ public.comments (issue_id, CASCADE, 300 rows)");
  expect(tree.stdout).toContain("331 rows would be deleted.");
  expect(mermaid.stdout).toMatch(/^flowchart LR\n {2}t0\["public.projects"\]\n.*t0 -\.->\|"project_id, NO ACTION"\|/s);
  expect(sql.stdout).toMatch(/^BEGIN.*^DELETE FROM ONLY public.comments.*^COMMIT;\n$/ms);
  expect(ready).toMatchObject({ code: 0, json: { status: "ready", rowsByTable: PROJECT_ROWS, findings: [] } });
  expect(refused).toMatchObject({ code: 3, json: { status: "refused", error: { code: "protected" } } });
  expect(await db.contents()).toEqual(before);
});

test("run prints one JSON object, whether it drains, finds nothing or refuses", async () => {
  const { db, json } = await setUp();
  const [drained, kept, gone, missing] = await Promise.all(
    ["1", "2 --keep-parent", "9 --if-exists", "9"].map((rest) => json(`run projects ${rest} --yes`)),
  );
  const result = { status: "completed", updatedByTable: {}, partial: false, partialRows: [] };
  expect(drained?.json).toEqual({ ...result, deletedByTable: PROJECT_ROWS });
  expect(kept?.json).toEqual({ ...result, deletedByTable: { "public.issues": 30, "public.comments": 300 } });
  expect(gone?.json).toEqual({ ...result, deletedByTable: {} });
  expect(missing).toMatchObject({
    code: 3,
    stderr: "",
    json: { error: { code: "not_found", message: expect.any(String) } },
  });
  expect(await db.query("SELECT id FROM projects ORDER BY id")).toEqual([{ id: 2 }, { id: 3 }]);
});

test("run takes a composite key in any order, and its connection from the PG variables", async () => {
  const db = await projectsDatabase();
  const { hostname, port, username, password } = new URL(db.url);
  const env = {
    PGHOST: hostname,
    PGPORT: port,
    PGUSER: username,
    PGPASSWORD: decodeURIComponent(password),
    PGDATABASE: db.name,
  };
  expect((await runCommand(["run", '"Boards"', "id=1", "tenant=a=b c", "-y"], { env })).code).toBe(0);
  expect(await db.query('SELECT tenant FROM "Boards"')).toEqual([{ tenant: "a" }]);
});

test("once the queue is installed, run needs a configuration or --no-config", async () => {
  const { db, json } = await setUp();
  await migrate(db.pool);
  expect(await json("run projects 1 -y")).toMatchObject({ code: 2, json: { error: { code: "needs_config" } } });
  const guarded = { url: db.url, config: { parents: { projects: { where: "false" } } } };
  expect((await runCommand(["run", "projects", "1", "-y"], guarded)).code).toBe(3);
  expect((await runCommand(["run", "projects", "1", "-y", "--no-config"], guarded)).code).toBe(0);
  expect(await db.count("projects")).toBe(2);
});

test("init writes a file that doctor accepts, also with its suggestions taken, and never overwrites one", async () => {
  const cwd = temporaryFolder();
  const { text } = await setUp({ cwd });
  expect((await text("init")).code).toBe(0);
  expect((await text("doctor")).stdout).toContain("Checked 0 parents and 0 policies: 0 errors, 1 warning.");

  const file = join(cwd, "pg-drain.config.mjs");
  const taken = readFileSync(file, "utf8").replace(/^ {4}\/\/ /gm, "");
  writeFileSync(file, taken);
  expect(await text("doctor")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("2 parents and 1 policy: 0 errors"),
  });
  expect((await text("init")).code).toBe(2);
  expect(readFileSync(file, "utf8")).toBe(taken);
});

test("doctor warns of an accepted trigger that does not exist", async () => {
  const { db, json } = await setUp({
    config: { allowTriggers: ["issues.audit", "issues.audti", "issues.stamp", "comments.*"] },
  });
  await db.query(trigger("stamp", "BEFORE INSERT ON issues", "RETURN NEW"));
  await db.query(trigger("audit", "AFTER DELETE ON issues", "RETURN NULL"));
  expect((await json("doctor")).json.findings).toMatchObject([
    { code: "unknown_trigger", problem: expect.stringContaining("audti"), remedy: expect.stringContaining("audit?") },
    { code: "no_queue" },
  ]);
});

test("a queued drain is printed in one shape by each command that steers it", async () => {
  const { db, text, json } = await setUp({ config: CONFIG });
  await migrate(db.pool);
  const { json: drain } = await json("enqueue projects 1 -y --requested-by ticket-7");
  expect(drain).toMatchObject({
    id: "1",
    table: "public.projects",
    key: "1",
    status: "queued",
    slices: 0,
    requestedBy: "ticket-7",
  });
  expect((await json("enqueue projects 1 2 -y")).json.drains).toEqual([drain, expect.objectContaining({ key: "2" })]);

  for (const [verb, status] of [
    ["pause", "paused"],
    ["resume", "queued"],
    ["cancel", "cancelled"],
    ["retry", "queued"],
  ]) {
    const steered = await json(`${verb} 1`);
    expect(steered).toMatchObject({ code: 0, json: { status } });
    expect(Object.keys(steered.json)).toEqual(Object.keys(drain));
  }
  const [waited, page, table] = await Promise.all([
    json("wait 1 --timeout 1ms"),
    json("list --max-results 1"),
    text("list --status Queued"),
  ]);
  expect(waited).toMatchObject({ code: 1, json: { status: "queued", error: { code: "timeout" } } });
  expect(page.json).toEqual({ drains: [expect.objectContaining({ key: "2" })], next_page_token: expect.any(String) });
  expect(table.stdout).toMatch(
    /^Id +Table +Key +Status +Deleted +Requested +Note\n(\d +public.projects +\d +queued +0 .*\n){2}$/,
  );
});

test("retention shows what would go, deletes it, and keeps the record", async () => {
  const { db, json } = await setUp({ config: CONFIG });
  await migrate(db.pool);
  const deletedByTable = { "public.events": 10 };
  expect((await json("retention run old_events --dry-run")).json).toMatchObject({ dryRun: true, deletedByTable });
  expect(await db.count("events")).toBe(40);
  expect((await json("retention run old_events -y")).json).toMatchObject({ status: "completed", deletedByTable });
  expect(await db.count("events")).toBe(30);
  expect((await json("retention list")).json.policies).toMatchObject([
    { name: "old_events", latestRun: { deletedByTable } },
  ]);
});

test("times are read rightly whatever the database's DateStyle, and a second request keeps the first delay", async () => {
  const { db, json } = await setUp({ config: CONFIG });
  await migrate(db.pool);
  await db.query(`ALTER DATABASE ${db.name} SET datestyle = 'SQL, DMY'`);
  await db.query("SELECT pgdrain.enqueue('projects', '1'); UPDATE pgdrain.drains SET requested_at = '2020-12-03Z'");
  expect(await json("enqueue projects 1 -y --delay 7d")).toMatchObject({
    code: 0,
    json: { id: "1", requestedAt: "2020-12-03T00:00:00.000Z" },
    stderr: expect.stringContaining("keeps its own delay"),
  });
});

test("wait keeps to its timeout while the record is locked", async () => {
  const { db, json } = await setUp();
  await migrate(db.pool);
  await db.query("SELECT pgdrain.enqueue('projects', '1')");
  await db.hold("LOCK pgdrain.drains");
  expect(await json("wait 1 --timeout 100ms")).toMatchObject({ code: 1, json: { error: { code: "timeout" } } });
});
