import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import type { TestProject } from "vitest/node";
import { startServer } from "../../scripts/postgres/index.ts";
import { createPool } from "../../src/db/pool.ts";
import { migrate } from "../../src/worker/index.ts";

declare module "vitest" {
  interface ProvidedContext {
    serverUrl: string;
    /** A database to copy, on which `migrate` has run. */
    migratedTemplate: string;
  }
}

/** A server named by TEST_DATABASE_URL needs a superuser, wal_level and the raised limits too. */
const settings = {
  fsync: "off",
  full_page_writes: "off",
  wal_level: "logical",
  max_connections: 300,
  max_locks_per_transaction: 1024,
};

export default async function setup(project: TestProject) {
  // Tests start the built command. dist/ is not emptied first, because another run may be using it.
  if (!process.env.TEST_SKIP_BUILD) execFileSync("npx", ["--no", "--", "tsc", "--noCheck"], { stdio: "inherit" });

  const server = process.env.TEST_DATABASE_URL ? undefined : await startServer({ settings });
  const serverUrl = server?.url ?? (process.env.TEST_DATABASE_URL as string);
  const admin = createPool(1, serverUrl);
  const template = `test_migrated_${randomBytes(8).toString("hex")}`;
  await admin.query(`CREATE DATABASE ${template} TEMPLATE template0`);
  const pool = createPool(2, Object.assign(new URL(serverUrl), { pathname: `/${template}` }).href);
  await migrate(pool).finally(() => pool.end());

  project.provide("serverUrl", serverUrl);
  project.provide("migratedTemplate", template);
  return async () => {
    await admin.query(`DROP DATABASE ${template}`).finally(() => admin.end());
    await server?.stop();
  };
}
