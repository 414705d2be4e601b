import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";
import { checkout, cloneCheckout, expectTypesToCheck, shell, temporaryFolder, traceImports } from "./consumer.ts";

// The install from a git URL is the README's first step, and readme.test.ts takes it through the same work.
test("the tarball, installed outside the checkout, migrates, enqueues, works and drains", {
  timeout: 300_000,
}, async () => {
  const db = await createDatabase(readFileSync(join(checkout, "examples/quickstart/schema.sql"), "utf8"));
  const env = { DATABASE_URL: db.url };
  const clone = await cloneCheckout();
  symlinkSync(join(checkout, "node_modules"), join(clone, "node_modules"));
  const folder = temporaryFolder();
  await shell(`npm pack --pack-destination "${folder}"`, clone);

  const files = (await shell("tar -tzf pg-drain-*.tgz", folder)).stdout.trim().split("\n");
  const entries = new Set(files.map((file) => file.split("/")[1]));
  expect(entries).toEqual(new Set(["README.md", "config.schema.json", "dist", "migrations", "ops", "package.json"]));

  writeFileSync(join(folder, "package.json"), '{ "type": "commonjs" }');
  await shell("npm install ./pg-drain-*.tgz", folder);
  await expectTypesToCheck(folder);

  await shell("node embedded.mts", folder, env);
  expect(await db.query("SELECT status FROM pgdrain.drains")).toEqual([{ status: "completed" }]);

  const config = 'import { defineConfig } from "pg-drain"; export default defineConfig({ batchSize: 500 as number });';
  writeFileSync(join(folder, "pg-drain.config.ts"), config);
  expect((await shell("node_modules/.bin/pg-drain run projects 42 --yes", folder, env)).stderr).toBe("");
  expect(await db.count("comments")).toBe(30_000);

  const producer = `
    const pool = new (require("pg").Pool)({ connectionString: process.env.DATABASE_URL });
    require("pg-drain").enqueue(pool, { table: "projects", key: 44 }).then(() => pool.end());`;
  writeFileSync(join(folder, "producer.cjs"), producer);
  const { stderr: loaded } = await shell("node producer.cjs", folder, { ...env, ...traceImports });
  expect(await db.count("pgdrain.drains", "status = 'queued'")).toBe(1);
  expect(loaded).toContain("dist/store/enqueue.js");
  expect(loaded).not.toMatch(
    /dist\/(worker|drain|observe|cli)\/|node_modules\/(pg-boss|drizzle-orm|pino|prom-client|hono)\//,
  );
});

test("pg-boss is pinned, since it refuses a schema that a newer one has migrated", () => {
  const { dependencies } = JSON.parse(readFileSync(join(checkout, "package.json"), "utf8"));
  expect(dependencies["pg-boss"]).toMatch(/^\d+\.\d+\.\d+$/);
});
