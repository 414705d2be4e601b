import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import pg from "pg";
import { cancelDrain, getDrain, plan } from "pg-drain";
import { migrate, runOnce } from "pg-drain/worker";
import { deleteProject, drainConfig } from "./projects.mjs";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
before(() => migrate(pool));
after(() => pool.end());

const removed = [];
const config = drainConfig({ remove: async (paths) => removed.push(...paths) });
// The same without the grace period, which no test can wait for.
const atOnce = { ...config, parents: { projects: { ...config.parents.projects, delay: undefined } } };

async function createProject(id) {
  await pool.query("INSERT INTO projects VALUES ($1)", [id]);
  await pool.query("INSERT INTO uploads VALUES ($1, $1, $2)", [id, `${id}/logo.png`]);
}

test("a deleted project goes with its uploads and their files", async () => {
  await createProject(1);
  const id = await deleteProject(pool, 1);

  assert.deepEqual(await runOnce({ pool, config: atOnce }), { status: "completed", failures: [] });
  assert.deepEqual((await getDrain(pool, id)).deletedByTable, { "public.projects": 1, "public.uploads": 1 });
  assert.deepEqual(removed, ["1/logo.png"]);
});

test("nothing goes during the grace period", async () => {
  await createProject(2);
  const id = await deleteProject(pool, 2);

  await runOnce({ pool, config });
  assert.equal((await getDrain(pool, id)).waiting.reason, "delay");
  assert.equal((await cancelDrain(pool, id)).progress.rows, 0);
});

// This fails when a migration adds a foreign key with no index, say, or a project_id with no foreign key.
test("the schema has nothing that would stop or slow a drain", async () => {
  assert.deepEqual((await plan(pool, { table: "projects" }, config)).findings, []);
});
