import { expect, test } from "vitest";
import * as library from "../../src/index.ts";
import * as workers from "../../src/worker/index.ts";
import { createMigratedDatabase } from "../support/database.ts";
import { readPage, runCode } from "../support/manual.ts";
import { checkout, codeBlocks, shell, traceImports } from "./consumer.ts";

const SCHEMA = `
  CREATE TABLE projects (id int PRIMARY KEY, pending_delete boolean DEFAULT true);
  CREATE TABLE issues (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
  CREATE INDEX ON issues (project_id);
  CREATE TABLE boards (tenant text, id int, PRIMARY KEY (tenant, id));
  INSERT INTO projects VALUES (42); INSERT INTO issues SELECT generate_series(1, 10), 42; INSERT INTO boards VALUES ('a', 1)`;

const page = readPage("docs/reference/library.md");

test("the page names every function of the package", () => {
  for (const name of Object.keys({ ...library, ...workers })) expect(page).toContain(`\`${name}`);
});

test("its examples and those of the guide run, and the guide's grants suffice", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const app = await db.createRole();
  const blocks = codeBlocks(readPage("docs/guides/application.md") + page);
  await db.query(blocks.find(({ language }) => language === "sql")?.code.replaceAll("TO app", `TO ${app.name}`) ?? "");
  await db.query(`GRANT SELECT, UPDATE ON projects TO ${app.name}`);

  const printed: string[] = [];
  const print = (line: string) => printed.push(line);
  /** Runs the example that imports this function, and gives the value of `result` there. */
  const run = (name: string, result: string, pool = db.pool, id = "1") => {
    const example = blocks.find(({ code }) => new RegExp(`^import .* ${name} \\}`).test(code))?.code ?? "";
    const config = { parents: { projects: {}, boards: {} } };
    const given = { pool, tx: pool, id, config, console: { log: print, error: print }, process: { once() {} } };
    return runCode(example, { ...library, ...workers, ...given }, result);
  };

  expect(await run("enqueue", "[id, drains]")).toEqual(["1", [{ id: "2" }]]);
  await run("getDrain", "status", app.pool);
  await run("cancelDrain", "null", app.pool);
  await run("waitForDrain", "error", app.pool);
  expect(await run("runOnce", "status")).toBe("completed");
  await run("getDrain", "status", app.pool, "2");
  expect(printed).toEqual(["0% deleted", "0 rows so far", "The drain has stopped: Drain 1 is cancelled.", "Deleted"]);
  await run("startWorker", "worker.stop()");
  expect([await db.count("projects"), await db.count("boards")]).toEqual([1, 0]);
});

test("an application that requests, reads and cancels drains loads no worker code", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const program = `
    import pg from "pg";
    import { cancelDrain, enqueue, getDrain, waitForDrain } from "pg-drain";
    const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
    const { id } = await enqueue(pool, { table: "projects", key: 42 });
    for (const call of [getDrain, cancelDrain, waitForDrain]) console.log((await call(pool, id)).status);
    await pool.end();`;
  const env = { DATABASE_URL: db.url, ...traceImports };
  const { stdout, stderr: loaded } = await shell(`node --input-type=module -e '${program}'`, checkout, env);
  expect(stdout).toBe("queued\ncancelled\ncancelled\n");
  expect(loaded).toContain("dist/library/records.js");
  expect(loaded).not.toMatch(
    /dist\/(worker|foreground|observe|cli|drain\/(engine|batch))|\/(pg-boss|pino|prom-client|hono)\//,
  );
});
