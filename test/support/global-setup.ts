import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { statfs } from "node:fs/promises";
import type { TestProject } from "vitest/node";
import { startServer } from "../../scripts/postgres/index.ts";
import { createPool } from "../../src/db/pool.ts";
import { migrate } from "../../src/worker/index.ts";

declare module "vitest" {
  interface ProvidedContext {
    serverUrl: string;
    /** A database to copy, on which `migrate` has run. */
    migratedTemplate: string;
    /** The option of CREATE DATABASE that copies files, if this server needs one. */
    byFiles: string;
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

/** Each test copies and drops databases of 300 files, which is far cheaper in memory. Containers often allow too little. */
async function memoryDirectory() {
  const { bavail, bsize } = await statfs("/dev/shm").catch(() => ({ bavail: 0, bsize: 0 }));
  return bavail * bsize > 4 * 2 ** 30 ? "/dev/shm" : undefined;
}

export default async function setup(project: TestProject) {
  // Tests start the built command. dist/ is not emptied first, because another run may be using it.
  if (!process.env.TEST_SKIP_BUILD) execFileSync("npx", ["--no", "--", "tsc", "--noCheck"], { stdio: "inherit" });

  const server = process.env.TEST_DATABASE_URL
    ? undefined
    : await startServer({ settings, parentDirectory: await memoryDirectory() });
  const serverUrl = server?.url ?? (process.env.TEST_DATABASE_URL as string);
  const admin = createPool(1, serverUrl);
  const { major } = (await admin.query("SELECT current_setting('server_version_num')::int / 10000 AS major")).rows[0];
  // The tests connect thousands of times, and a password's default 4,096 rounds of hashing are half of the client's cost.
  if (server && major >= 16)
    await admin.query(`SET scram_iterations = 1; ALTER ROLE CURRENT_USER PASSWORD '${new URL(serverUrl).password}'`);
  const template = `test_migrated_${randomBytes(8).toString("hex")}`;
  await admin.query(`CREATE DATABASE ${template} TEMPLATE template0`);
  const pool = createPool(2, Object.assign(new URL(serverUrl), { pathname: `/${template}` }).href);
  await migrate(pool).finally(() => pool.end());

  project.provide("serverUrl", serverUrl);
  project.provide("migratedTemplate", template);
  // The default from 15 on writes the whole copy to the WAL, which costs three times as much, and more to decode.
  project.provide("byFiles", major >= 15 ? "STRATEGY file_copy" : "");
  return async () => {
    await admin.query(`DROP DATABASE ${template}`).finally(() => admin.end());
    await server?.stop();
  };
}
