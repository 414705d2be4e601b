import { execFileSync } from "node:child_process";
import type { TestProject } from "vitest/node";
import { startServer } from "../../scripts/postgres/index.ts";

declare module "vitest" {
  interface ProvidedContext {
    serverUrl: string;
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

  if (process.env.TEST_DATABASE_URL) {
    project.provide("serverUrl", process.env.TEST_DATABASE_URL);
    return;
  }
  const server = await startServer({ settings });
  project.provide("serverUrl", server.url);
  return server.stop;
}
