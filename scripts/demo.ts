import { readFile } from "node:fs/promises";
import type { Pool } from "pg";
import { pino } from "pino";
import { counted, countsTable, table } from "../src/cli/output/format.ts";
import { parseConfig } from "../src/config/schema.ts";
import { createPool } from "../src/db/pool.ts";
import { total } from "../src/drain/counts.ts";
import { defineConfig, drain, enqueue } from "../src/index.ts";
import { restore } from "../src/library/restore.ts";
import { showDrain } from "../src/store/drain-views.ts";
import { listRuns, type RunView } from "../src/store/run-views.ts";
import { requestRun } from "../src/store/runs.ts";
import { storeOn } from "../src/store/store.ts";
import { migrate, startWorker } from "../src/worker/index.ts";
import { follow } from "./demo/follow.ts";
import { checksum, type Measured, measure } from "./demo/measure.ts";
import { startServer } from "./postgres/index.ts";

const PROJECT_TABLES = ["projects", "issues", "comments", "builds", "bookmarks"];
const PROJECT_ROWS = 500_001;
const EXPIRED_EVENTS = 70_000;

const config = defineConfig({
  parents: { projects: {} },
  retention: { old_events: { table: "events", column: "created_at", olderThan: "30 days" } },
});

// Settings meant for the user's own database, such as PGSSLMODE, must not reach the throwaway one.
for (const name of Object.keys(process.env)) if (/^(PG[A-Z]|DATABASE_URL$)/.test(name)) delete process.env[name];

console.log(`1. Start a throwaway PostgreSQL, and give project 42 ${counted(PROJECT_ROWS, "row")}`);
const server = await startServer();
const open = (name: string): Pool => createPool(12, new URL(`/${name}`, server.url).href);
const [admin, app, copy] = [createPool(1, server.url), open("app"), open("copy")];
try {
  await seed();
  console.log("2. Delete it from a copy, with one cascading DELETE");
  const native = await measure(copy, () => copy.query("DELETE FROM projects WHERE id = 42"));

  await migrate(app);
  const worker = await startWorker({ pool: app, config, logger: pino({ level: "warn" }, process.stderr) });
  try {
    await drainProject(native);
    await expireEvents();
    await undo();
  } finally {
    await worker.stop();
  }
} finally {
  await Promise.all([admin, app, copy].map((pool) => pool.end()));
  await server.stop();
}

async function seed(): Promise<void> {
  await admin.query("CREATE DATABASE app");
  // A database can be copied only while nobody is connected to it.
  const loader = open("app");
  await loader.query(await readFile(new URL("demo/schema.sql", import.meta.url), "utf8"));
  await loader.query("VACUUM ANALYZE");
  await loader.end();
  await admin.query("CREATE DATABASE copy TEMPLATE app");
}

async function drainProject(native: Measured<unknown>): Promise<void> {
  console.log("3. Enqueue it, and let a worker drain it\n");
  const drained = await measure(app, async () => {
    const { id } = await enqueue(app, { table: "projects", key: 42 });
    return follow(PROJECT_ROWS, () => showDrain(storeOn(app), BigInt(id)));
  });
  const row = (method: string, { seconds, longestTransaction }: Measured<unknown>): string[] => [
    method,
    `${seconds.toFixed(2)} s`,
    `${longestTransaction.toFixed(2)} s`,
  ];
  const rows = [row("DELETE", native), row(`pg-drain, ${counted(drained.result.slices, "slice")}`, drained)];
  console.log(`${countsTable(drained.result)}\n\n${table(["Method", "Total", "Longest transaction"], rows)}\n`);

  if ((await checksum(app, PROJECT_TABLES)) !== (await checksum(copy, PROJECT_TABLES)))
    throw new Error("The drain and the DELETE left different rows.");
  console.log("Both left the same rows.\n");
}

async function expireEvents(): Promise<void> {
  console.log("4. Run a retention policy through the queue: keep events for 30 days\n");
  const store = storeOn(app);
  await requestRun(store, parseConfig(config), "old_events", "demo");
  const latestRun = async (): Promise<RunView> => (await listRuns(store, "old_events", {})).items[0] as RunView;
  const run = await follow(EXPIRED_EVENTS, latestRun);
  console.log(countsTable(run));
}

async function undo(): Promise<void> {
  console.log("\n5. Drain the wrong project, with an archive, and restore it\n");
  const before = await checksum(app, PROJECT_TABLES);
  const drained = await drain(app, { table: "projects", key: 7 }, { parents: { projects: { archive: "30 days" } } });
  const restored = await restore(app, drained.id as string, config);
  const rows = (deleted: Record<string, number>, updated: Record<string, number>): string =>
    `${counted(total(deleted), "row")} and ${counted(total(updated), "reference")}`;
  console.log(`The drain took ${rows(drained.deletedByTable, drained.updatedByTable)}.`);
  console.log(`The restore put back ${rows(restored.insertedByTable, restored.updatedByTable)}.`);
  if ((await checksum(app, PROJECT_TABLES)) !== before) throw new Error("The restore left other rows than there were.");
  console.log("Every table is as it was.");
}
