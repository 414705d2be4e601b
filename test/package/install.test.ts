import { readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { followBlocks } from "../support/manual.ts";
import {
  checkout,
  cloneCheckout,
  codeBlocks,
  expectTypesToCheck,
  readme,
  shell,
  startShell,
  temporaryFolder,
  traceImports,
} from "./consumer.ts";

// npm builds a git dependency by installing all of its devDependencies, which takes as long as a tenth of the suite.
const source = process.env.TEST_INSTALL_FROM === "git" ? "a git URL" : "the tarball";

test(`installed from ${source} in an empty folder, the package does what the manual says`, {
  timeout: 400_000,
}, async () => {
  const db = await createDatabase();
  const folder = temporaryFolder();
  await followGettingStarted(folder, db);
  expect(await db.query("SELECT id FROM projects ORDER BY id")).toEqual([{ id: 45 }, { id: 46 }]);
  expect(await db.count("comments")).toBe(20_000);

  const shipped = readdirSync(join(folder, "node_modules/pg-drain")).filter((name) => name !== "node_modules");
  expect(shipped.sort()).toEqual([
    "README.md",
    "config.schema.json",
    "dist",
    "migrations",
    "ops",
    "orm",
    "package.json",
  ]);
  await expectTypesToCheck(folder);
  await expectOrmScripts(folder);
  await expectEmbeddedWorker(folder, db);
  await expectTypeScriptConfig(folder, db);
  await expectLightProducer(folder, db);
  await followReadme(folder);
});

test("pg-boss is pinned, since it refuses a schema that a newer one has migrated", () => {
  const { dependencies } = JSON.parse(readFileSync(join(checkout, "package.json"), "utf8"));
  expect(dependencies["pg-boss"]).toMatch(/^\d+\.\d+\.\d+$/);
});

async function pack(clone: string) {
  symlinkSync(join(checkout, "node_modules"), join(clone, "node_modules"));
  return join(clone, (await shell("npm pack --silent", clone)).stdout.trim());
}

async function followGettingStarted(folder: string, db: TestDatabase) {
  const env = { DATABASE_URL: db.url, npm_config_allow_git: "all" };
  const clone = await cloneCheckout();
  const steps = readFileSync(join(checkout, "docs/getting-started.md"), "utf8")
    .replace("git+file:///path/to/pg-drain", source === "the tarball" ? await pack(clone) : "$&")
    .replaceAll("/path/to/pg-drain", clone);
  let worker: ReturnType<typeof startShell> | undefined;

  await followBlocks(steps, {
    db,
    folder,
    env,
    isInstalled: true,
    adapt(block) {
      if (block.code !== "npx pg-drain worker\n") return block;
      worker = startShell(block.code, folder, env);
      return undefined;
    },
  });
  worker?.signal("SIGINT");
  expect((await worker?.done)?.stderr).toContain("worker stopped");
}

/** The README's first commands, on fresh sample tables. With no terminal to ask on, `--yes` stands for the answer. */
async function followReadme(folder: string) {
  const db = await createDatabase(readFileSync(join(checkout, "examples/quickstart/schema.sql"), "utf8"));
  rmSync(join(folder, "pg-drain.config.mjs"));
  const steps = codeBlocks(readme).find(({ code }) => code.startsWith("npx pg-drain plan"))?.code ?? "";
  await shell(steps.replace(/^(npx pg-drain (?:run|restore) .*?) +#/gm, "$1 --yes #"), folder, {
    DATABASE_URL: db.url,
  });
  expect(await db.query("SELECT id FROM projects ORDER BY id")).toEqual([43, 44, 45, 46].map((id) => ({ id })));
  expect([await db.count("comments"), await db.count("events")]).toEqual([40_000, 90 * 24]);
}

async function expectOrmScripts(folder: string) {
  for (const orm of ["django", "rails"])
    expect((await shell(`node_modules/.bin/pg-drain rules ${orm}`, folder)).stdout).toContain("pg-drain.rules.json");
}

async function expectEmbeddedWorker(folder: string, db: TestDatabase) {
  await shell("node embedded.mts", folder, { DATABASE_URL: db.url });
  expect(await db.count("pgdrain.drains", "status = 'completed' AND parent_key ->> 'id' = '45'")).toBe(1);
}

/** `npm init` has made the folder CommonJS, in which Node itself would not read this file. */
async function expectTypeScriptConfig(folder: string, db: TestDatabase) {
  const config = 'import { defineConfig } from "pg-drain"; export default defineConfig({ batchSize: 500 as number });';
  writeFileSync(join(folder, "typed.config.ts"), config);
  const command = "node_modules/.bin/pg-drain run projects 46 --yes --config typed.config.ts";
  expect((await shell(command, folder, { DATABASE_URL: db.url })).stderr).toBe("");
  expect(await db.count("comments")).toBe(0);
}

async function expectLightProducer(folder: string, db: TestDatabase) {
  const producer = `
    const pool = new (require("pg").Pool)({ connectionString: process.env.DATABASE_URL });
    require("pg-drain").enqueue(pool, { table: "projects", key: 47 }).then(() => pool.end());`;
  writeFileSync(join(folder, "producer.cjs"), producer);
  const { stderr: loaded } = await shell("node producer.cjs", folder, { DATABASE_URL: db.url, ...traceImports });
  expect(await db.count("pgdrain.drains", "status = 'queued'")).toBe(1);
  expect(loaded).toContain("dist/store/enqueue.js");
  expect(loaded).not.toMatch(
    /dist\/(worker|foreground|drain|observe|cli)\/|node_modules\/(pg-boss|drizzle-orm|pino|prom-client|hono)\//,
  );
}
