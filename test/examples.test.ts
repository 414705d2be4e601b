import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { checkout, shell, temporaryFolder } from "./package/consumer.ts";
import { freePort, runCommand } from "./support/command.ts";
import { createDatabase, createMigratedDatabase, until } from "./support/database.ts";
import { followBlocks } from "./support/manual.ts";
import { afterTest } from "./support/overlap.ts";

const GENERATED_CLIENT = `
  import { readFileSync } from "node:fs";
  import { generateClient } from "${checkout}/test/package/prisma-client.ts";
  export const PrismaClient = generateClient(readFileSync("schema.prisma", "utf8"));`;

const COMMAND = "node node_modules/pg-drain/dist/cli/main.js";

/** Runs the commands of an example's README in a copy of its folder, and compares the output that it shows. */
async function runExample(name: string) {
  const db = await createDatabase();
  const folder = temporaryFolder();
  cpSync(join(checkout, "examples", name), folder, { recursive: true });
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(checkout, join(folder, "node_modules/pg-drain"));
  for (const name of ["pg", "@prisma"])
    symlinkSync(join(checkout, "node_modules", name), join(folder, "node_modules", name));
  const read = (file: string) => readFileSync(join(folder, file), "utf8");

  const generate = `mkdir -p generated; echo '${GENERATED_CLIENT}' > generated/client.ts`;
  const adapt = ({ language, code }) => ({ language, code: code.replace("npx prisma generate", generate) });
  const output = await followBlocks(read("README.md"), { db, folder, adapt });
  const run = async (command: string) => (await shell(command, folder, { DATABASE_URL: db.url })).stdout;
  return { db, folder, read, run, output };
}

test("the index lists every example", () => {
  const index = readFileSync(join(checkout, "examples/README.md"), "utf8");
  const listed = [...index.matchAll(/^\| \[.*?\]\((.*?)\)/gm)].map(([, folder]) => folder);
  expect([...listed, "README.md"].sort()).toEqual(readdirSync(join(checkout, "examples")).sort());
});

test("a Prisma application's tenant goes whole, and one that changes its mind stays whole", async () => {
  const { db, run } = await runExample("prisma-tenant");
  expect(await db.query('SELECT * FROM "Tenant"')).toEqual([{ id: "globex", deletedAt: null }]);
  const counts = await Promise.all(['"User"', '"Document"', '"AuditEvent"'].map((table) => db.count(table)));
  expect(counts).toEqual([50, 2_500, 500]);
  expect(await db.count("pgdrain.drains", "status = 'cancelled'")).toBe(1);

  // The record of a drain that is under way.
  await db.query(`
    UPDATE pgdrain.drains SET status = 'running', finished_at = NULL, deleted_by_table = '{"public.Document": 430}' WHERE id = 1;
    DELETE FROM pgdrain.progress;
    INSERT INTO pgdrain.progress (work, sample, estimate)
    VALUES ('drain 1', '{"atMs": 0, "rows": 0, "recentRows": 0, "recentSeconds": 0}', '{"rows": 1000, "planned": {}}')`);
  const program = 'const app = await import("./tenants.ts"); console.log(await app.progressOf("acme")); process.exit()';
  expect(await run(`node --input-type=module -e '${program}'`)).toBe("43% deleted\n");
});

test("an erased user has their data, and leaves a tombstone, blanked rows, a receipt and proof", async () => {
  const { db, folder, read, run, output } = await runExample("erase-a-user");
  expect(output).toContain("Exit code 3: Bob may not be erased.");
  expect(output).toContain("Erased 1,000 rows of public.users 1 from the archive of run 1.");
  expect(JSON.parse(read("user-1/public.users.jsonl"))).toEqual({
    row: { id: "1", email: "ann@example.com", name: "Ann" },
  });
  expect(readdirSync(join(folder, "user-1"))).not.toContain("public.sessions.jsonl");
  expect(JSON.parse(read("receipt.json"))).toMatchObject({
    status: "completed",
    requestedBy: "ticket-4711",
    deletedByTable: { "public.sessions": 5, "public.page_views": 1_000 },
    updatedByTable: { "public.users": 1, "public.comments": 10, "public.invoices": 3, "public.audit_log": 1 },
  });
  const proof = JSON.parse(read("proof.json"));
  expect(proof).toMatchObject({ status: "erased", kept: { "public.users": 1, "public.invoices": 3 } });
  expect(proof.checked).toContain("public.audit_log.details");
  expect(read("receipt.json") + read("proof.json")).not.toContain("ann@");
  expect(await db.query("SELECT email, name FROM users ORDER BY id")).toEqual([
    { email: "deleted-1", name: null },
    { email: "bob@example.com", name: "Bob" },
  ]);
  expect(await db.count("comments", "author_id IS NULL AND author_name = 'deleted' AND ip IS NULL")).toBe(10);
  expect(await db.count("invoices", "user_id = 1 AND billing_name IS NULL")).toBe(3);

  await run(`${COMMAND} pause --policy old_views && ${COMMAND} restore --run 1 --yes`);
  expect(await db.query("SELECT user_id, count(*)::int FROM page_views GROUP BY 1")).toEqual([
    { user_id: 2, count: 2_000 },
  ]);
});

test("a team goes with its last member, also if its members leave in one batch", async () => {
  const { db, run } = await runExample("last-member");
  expect(await db.query("SELECT id FROM teams")).toEqual([{ id: 20 }]);
  expect([await db.count("documents"), await db.count("memberships")]).toEqual([1_000, 1]);

  await db.query("INSERT INTO users VALUES (3); INSERT INTO memberships VALUES (20, 3)");
  await run(`${COMMAND} run users --where true --yes && ${COMMAND} worker --once`);
  expect([await db.count("teams"), await db.count("documents")]).toEqual([0, 0]);
});

test("the application's own tests of its delete flow pass", async () => {
  const { db, output } = await runExample("test-your-flow");
  expect(output).toMatch(/pass 3\n/);
  expect(await db.query("SELECT project_id FROM uploads")).toEqual([{ project_id: 2 }]);
});

test("workflow retention keeps each status for its own time, and a running workflow's old payloads", async () => {
  const { db } = await runExample("workflow-retention");
  for (const [table, each] of Object.entries({ signals: 1, inputs: 1, steps: 5 })) {
    const left = await db.query(`
      SELECT status, count(workflow_id)::int AS rows, count(DISTINCT id)::int AS workflows
      FROM workflows FULL JOIN ${table} ON workflow_id = id GROUP BY status ORDER BY status`);
    const kept = Object.entries({ ERROR: 90, RUNNING: 120, SUCCESS: 7 });
    expect(left).toEqual(kept.map(([status, workflows]) => ({ status, workflows, rows: each * workflows })));
  }
});

test("the CronJob's command runs both policies of its ConfigMap, on a database that was never migrated", async () => {
  const read = (file: string) => readFileSync(join(checkout, "examples/kubernetes-cronjob", file), "utf8");
  const [configMap, cronJob] = parseAllDocuments(read("cronjob.yaml")).map((document) => document.toJS());
  const { containers, volumes } = cronJob.spec.jobTemplate.spec.template.spec;
  const [{ args, workingDir, volumeMounts, env }] = containers;
  expect(volumes).toMatchObject([{ name: volumeMounts[0].name, configMap: { name: configMap.metadata.name } }]);
  expect([volumeMounts[0].mountPath, env[0].name]).toEqual([workingDir, "DATABASE_URL"]);

  const [db, cwd] = [await createDatabase(read("schema.sql")), temporaryFolder()];
  for (const [file, text] of Object.entries<string>(configMap.data)) writeFileSync(join(cwd, file), text);
  expect(await runCommand(args, { url: db.url, cwd })).toMatchObject({ code: 0, json: { status: "completed" } });
  expect([await db.count("events"), await db.count("sessions")]).toEqual([720, 40]);
});

test("the Deployment's worker answers its probes, drains a request, and ends on SIGTERM", async () => {
  const read = (file: string) => readFileSync(join(checkout, "examples/kubernetes-cronjob", file), "utf8");
  const [configMap, deployment] = parseAllDocuments(read("deployment.yaml")).map((document) => document.toJS());
  const { containers, volumes } = deployment.spec.template.spec;
  const [{ args, workingDir, volumeMounts, env, ports, startupProbe, livenessProbe, readinessProbe }] = containers;
  const config = JSON.parse(configMap.data["pg-drain.config.json"]);
  expect(volumes).toMatchObject([{ name: volumeMounts[0].name, configMap: { name: configMap.metadata.name } }]);
  expect(volumeMounts[0].mountPath).toBe(workingDir);
  expect(config.http).toEqual({ host: "0.0.0.0", port: ports[0].containerPort });

  const [db, cwd, port] = [await createMigratedDatabase(read("schema.sql")), temporaryFolder(), await freePort()];
  writeFileSync(join(cwd, "pg-drain.config.json"), JSON.stringify({ ...config, http: { port } }));
  const options = { cwd, env: { [env[0].name]: db.url }, stdio: "ignore" } as const;
  const worker = spawn(process.execPath, [join(checkout, "dist/cli/main.js"), ...args], options);
  const closed = once(worker, "close");
  afterTest(() => void worker.kill("SIGKILL"));
  for (const { httpGet } of [startupProbe, livenessProbe, readinessProbe]) {
    expect(httpGet.port).toBe(ports[0].name);
    await until(async () => (await fetch(`http://127.0.0.1:${port}${httpGet.path}`).catch(() => {}))?.ok);
  }
  await db.query("SELECT pgdrain.enqueue('sessions', min(id::text)) FROM sessions");
  await until(async () => (await db.count("sessions")) === 99);
  worker.kill("SIGTERM");
  expect(await closed).toEqual([0, null]);
});

test("a soft-deleted run goes with its rows and its files, and the others stay whole", async () => {
  const { db, folder } = await runExample("soft-deleted-runs");
  const kept = ["active", "recent", "restored"];
  expect((await db.query("SELECT id FROM runs ORDER BY id")).map(({ id }) => id)).toEqual(kept);
  expect([await db.count("metrics"), await db.count("params")]).toEqual([7_500, 3]);
  expect(readdirSync(join(folder, "artifacts")).sort()).toEqual(kept);
});
