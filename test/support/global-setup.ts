import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { statfs } from "node:fs/promises";
import type { Pool } from "pg";
import type { TestProject } from "vitest/node";
import { type Server, startServer } from "../../scripts/postgres/index.ts";
import { createPool } from "../../src/db/pool.ts";
import { migrate } from "../../src/worker/index.ts";

export interface TestServer {
  url: string;
  major: number;
  /** Databases to copy. `migrate` has run on the second. */
  templates: { empty: string; migrated: string };
}

declare module "vitest" {
  interface ProvidedContext {
    servers: TestServer[];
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

async function startOwnServer(): Promise<Server> {
  const server = await startServer({ settings, parentDirectory: await memoryDirectory() });
  // The tests connect thousands of times. From 16 on, a password can do without its 4,096 rounds of hashing.
  const admin = createPool(1, server.url);
  await admin.query(`SELECT set_config(name, '1', false) FROM pg_settings WHERE name = 'scram_iterations';
    ALTER ROLE CURRENT_USER PASSWORD '${new URL(server.url).password}'`);
  await admin.end();
  return server;
}

async function prepare({ url, stop }: Server) {
  const admin = createPool(1, url);
  async function createTemplate(fill: (pool: Pool) => Promise<unknown>) {
    const name = `test_template_${randomBytes(8).toString("hex")}`;
    await admin.query(`CREATE DATABASE ${name} TEMPLATE template0`);
    const pool = createPool(2, Object.assign(new URL(url), { pathname: `/${name}` }).href);
    await fill(pool).finally(() => pool.end());
    return name;
  }
  // A database's first session caches the catalog in a file, which its copies then have, and template0 lacks.
  const templates = {
    empty: await createTemplate((pool) => pool.query("SELECT")),
    migrated: await createTemplate(migrate),
  };
  const { major } = (await admin.query("SELECT current_setting('server_version_num')::int / 10000 AS major")).rows[0];

  async function tearDown() {
    for (const name of Object.values(templates)) await admin.query(`DROP DATABASE ${name}`);
    await admin.end();
    await stop();
  }
  return { server: { url, major, templates }, tearDown };
}

export default async function setup(project: TestProject) {
  // Tests start the built command. dist/ is not emptied first, because another run may be using it.
  if (!process.env.TEST_SKIP_BUILD) execFileSync("npx", ["--no", "--", "tsc", "--noCheck"], { stdio: "inherit" });

  // One for each file that runs at once: a transaction that one test holds open stalls every new replication slot.
  const length = Math.min(project.vitest.config.maxWorkers, project.vitest.state.getPaths().length);
  const url = process.env.TEST_DATABASE_URL;
  const prepared = await Promise.all(
    url ? [prepare({ url, stop: async () => {} })] : Array.from({ length }, () => startOwnServer().then(prepare)),
  );
  project.provide(
    "servers",
    prepared.map(({ server }) => server),
  );
  return () => Promise.all(prepared.map(({ tearDown }) => tearDown())).then(() => {});
}
