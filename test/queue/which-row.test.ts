import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { enqueue } from "../../src/index.ts";
import { retryDrain } from "../../src/store/pauses.ts";
import { codeBlocks } from "../package/consumer.ts";
import { runCommand } from "../support/command.ts";
import { overlapping } from "../support/overlap.ts";
import { createQueue, expectDrained, PROJECTS, SETTINGS } from "./queue.ts";

const TEAMS = `CREATE TABLE teams (slug text PRIMARY KEY, doomed boolean); INSERT INTO teams VALUES ('a', true), ('b', true)`;
const NOT_FOUND = { status: "refused", error: { code: "not_found" }, deletedByTable: {} };
const DENIED = { code: "42501" };

overlapping("a request for a missing row never takes a later one, and does not absorb its request", async () => {
  const { db, store, request, worker, finished } = await createQueue();
  const [early, mistaken] = [await request(7, { delay: "7 days" }), await request(8)];
  const accepted = await runCommand(["enqueue", "projects", "9", "--if-exists", "-y", "--json"], {
    url: db.url,
    config: SETTINGS,
  });
  await db.query("INSERT INTO projects VALUES (7), (8), (9)");
  const real = await request(7);
  await worker();
  expect(await finished(early)).toMatchObject(NOT_FOUND);
  expect(await finished(real)).toMatchObject({ status: "completed", deletedByTable: { "public.projects": 1 } });
  expect(await finished(BigInt(accepted.json.id))).toMatchObject({ status: "completed" });
  expect(await finished(mistaken)).toMatchObject(NOT_FOUND);
  await retryDrain(store, mistaken);
  expect(await finished(mistaken)).toMatchObject(NOT_FOUND);
  expect(await db.query("SELECT id FROM projects WHERE id > 3 ORDER BY 1")).toEqual([{ id: 8 }, { id: 9 }]);
});

overlapping("a row that the requesting transaction has inserted counts", async () => {
  const { db, worker, finished } = await createQueue();
  await db.query(`BEGIN ISOLATION LEVEL REPEATABLE READ;
    INSERT INTO projects VALUES (7); SELECT pgdrain.enqueue('projects', '7');
    WITH made AS (INSERT INTO projects VALUES (8) RETURNING id) SELECT pgdrain.enqueue('projects', id::text) FROM made; COMMIT`);
  await worker();
  for (const id of [1n, 2n]) expect((await finished(id)).deletedByTable).toEqual({ "public.projects": 1 });
});

overlapping("a delay on a key that can pass to a new row needs a guard, wherever it comes from", async () => {
  const { db, store, worker, finished, drainWhen } = await createQueue(TEAMS);
  const request = async (key: string, delay?: string) =>
    BigInt((await enqueue(db.pool, { table: "teams", key, delay })).id);
  const refused = { status: "refused", error: { code: "needs_guard" } };
  const checked = await runCommand(["doctor", "--json"], {
    url: db.url,
    config: { parents: { teams: { delay: "1h" } } },
  });
  expect(checked).toMatchObject({ code: 3, json: { error: refused.error } });
  for (const [settings, ...options] of [[{ delay: "1 hour" }], [{}, "--delay", "1h"]] as [object, ...string[]][]) {
    const config = { parents: { teams: settings } };
    const result = await runCommand(["enqueue", "teams", "a", "-y", "--json", ...options], { url: db.url, config });
    expect(result).toMatchObject({ code: 3, json: { error: refused.error } });
  }

  const configured = await worker({ parents: { teams: { delay: "1 hour" } } });
  expect(await finished(await request("a"))).toMatchObject(refused);
  await configured.stop();

  const [own, prompt] = [await request("a", "1 hour"), await request("b")];
  const unguarded = await worker({ parents: { teams: {} } });
  expect(await finished(own)).toMatchObject(refused);
  expect(await finished(prompt)).toMatchObject({ status: "completed" });
  await unguarded.stop();

  await retryDrain(store, own);
  await worker({ parents: { teams: { where: "doomed" } } });
  await drainWhen(own, ({ dueAt }) => dueAt);
  await db.query("DELETE FROM teams; INSERT INTO teams VALUES ('a', false); UPDATE pgdrain.drains SET due_at = now()");
  expect(await finished(own)).toMatchObject({ status: "refused", error: { code: "guard_fails" } });
  expect(await db.count("teams")).toBe(1);
});

overlapping("only a role that could delete the row may request it, also under SET ROLE", async () => {
  const { db } = await createQueue();
  const { name, pool } = await db.createRole();
  await db.query(
    `GRANT USAGE ON SCHEMA pgdrain TO ${name}; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgdrain TO ${name}`,
  );
  const request = "SELECT pgdrain.enqueue('projects', '1')";
  const steps: [change: string, isAllowed: boolean][] = [
    [`GRANT SELECT ON projects TO ${name}`, false],
    [`REVOKE SELECT ON projects FROM ${name}; GRANT DELETE ON projects TO ${name}`, false],
    [`GRANT SELECT (id) ON projects TO ${name}`, true],
    ["ALTER TABLE projects ENABLE ROW LEVEL SECURITY; CREATE POLICY everyone ON projects USING (true)", false],
    [`ALTER TABLE projects OWNER TO ${name}`, true],
    ["ALTER TABLE projects FORCE ROW LEVEL SECURITY", false],
    [`ALTER ROLE ${name} BYPASSRLS`, true],
  ];
  for (const [change, isAllowed] of steps) {
    await db.query(`${change}; DELETE FROM pgdrain.drains`);
    const calls = [
      () => pool.query(request),
      () => db.query(`SET LOCAL ROLE ${name}; ${request}`),
      () => pool.query(`SELECT pgdrain.record_request(current_user, 'projects', '{"id": "1"}', true, NULL, NULL)`),
    ];
    for (const call of calls) await (isAllowed ? call() : expect(call(), change).rejects.toMatchObject(DENIED));
    expect(await db.count("pgdrain.drains"), change).toBe(Number(isAllowed));
  }

  for (const caller of ["session_user", "NULL"]) {
    const inAnotherName = `SELECT pgdrain.record_request(${caller}, 'issues', '{"id": "100"}', true, NULL, NULL)`;
    await expect(db.query(`SET LOCAL ROLE ${name}; ${inAnotherName}`)).rejects.toThrow(/pgdrain.caller|denied/);
  }
});

overlapping("the manual's grants and SECURITY DEFINER function let a role request only its own rows", async () => {
  const queue = await createQueue(`${PROJECTS} ALTER TABLE projects ADD owner name, ENABLE ROW LEVEL SECURITY`);
  const { db } = queue;
  const [app, web] = [await db.createRole(), await db.createRole()];
  const manual = codeBlocks(readFileSync(new URL("../../docs/guides/grants.md", import.meta.url), "utf8"));
  const block = (text: string) => manual.find(({ code }) => code.includes(text))?.code as string;
  await db.query(block("TO app;").replaceAll("TO app", `TO ${app.name}`));
  await db.query(`ALTER TABLE projects OWNER TO ${app.name}; GRANT CREATE ON SCHEMA public TO ${app.name};
    UPDATE projects SET owner = '${web.name}' WHERE id = 1`);
  await app.pool.query(block("SECURITY DEFINER").replace("TO web", `TO ${web.name}`));

  await expect(web.pool.query("SELECT pgdrain.enqueue('projects', '1')")).rejects.toMatchObject(DENIED);
  const { rows } = await web.pool.query("SELECT delete_my_project(1) AS own, delete_my_project(2) AS other");
  expect(rows[0].other).toBeNull();
  await queue.worker();
  expect(await expectDrained(queue, BigInt(rows[0].own))).toMatchObject({ requestedBy: web.name });
});

overlapping("a key past the limit is refused and not echoed, and one at the limit is drained", async () => {
  const { db, worker, finished } = await createQueue(`${PROJECTS} ${TEAMS}, (repeat('x', 8192), true)`);
  const long = "é".repeat(4_097);
  const huge = "x".repeat(100_000_000);
  const message = (error: Error) => error.message;
  const messages = [
    await enqueue(db.pool, { table: "projects", key: huge }).catch(message),
    await enqueue(db.pool, { table: "projects", key: { id: `\0${huge}` } }).catch(message),
    await db.query("SELECT pgdrain.enqueue('projects', repeat('x', 10000000))").catch(message),
    await db.query("SELECT pgdrain.enqueue('projects', jsonb_build_object('id', $1::text))", [long]).catch(message),
  ];
  for (const command of ["run", "plan", "enqueue"])
    messages.push((await runCommand([command, "projects", long], { url: db.url, config: SETTINGS })).stderr);
  for (const text of messages)
    expect(text).toMatch(/^(pg-drain: )?A key of \d+ bytes is past the limit of 8192\..{0,60}$/s);

  const { id } = await enqueue(db.pool, { table: "teams", key: "x".repeat(8_192) });
  await worker({ parents: { teams: {} } });
  expect((await finished(BigInt(id))).deletedByTable).toEqual({ "public.teams": 1 });
});
