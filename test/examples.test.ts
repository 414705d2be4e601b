import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkout, codeBlocks, shell, temporaryFolder } from "./package/consumer.ts";
import { createDatabase } from "./support/database.ts";

/** Runs the commands of an example's README in a copy of its folder. */
async function runExample(name: string) {
  const db = await createDatabase();
  const folder = temporaryFolder();
  cpSync(join(checkout, "examples", name), folder, { recursive: true });
  const commands = codeBlocks(readFileSync(join(folder, "README.md"), "utf8"))
    .map(({ code }) => code)
    .join("");
  const script = commands.replaceAll("npx pg-drain", `node "${checkout}/dist/cli/main.js"`);
  await shell(script, folder, { DATABASE_URL: db.url });
  return { db, folder };
}

test("workflow retention keeps each class for its own time, and a running workflow's old steps", async () => {
  const { db } = await runExample("workflow-retention");
  const left = await db.query(`
    SELECT status, count(DISTINCT w.id)::int AS workflows, count(s.id)::int AS steps
    FROM workflows w FULL JOIN steps s ON s.workflow_id = w.id GROUP BY status ORDER BY status`);
  expect(left).toEqual([
    { status: "ERROR", workflows: 90, steps: 450 },
    { status: "RUNNING", workflows: 120, steps: 600 },
    { status: "SUCCESS", workflows: 7, steps: 35 },
  ]);
});

test("a soft-deleted run goes with its rows and its files, and the others stay whole", async () => {
  const { db, folder } = await runExample("soft-deleted-runs");
  const kept = ["active", "recent", "restored"];
  expect((await db.query("SELECT id FROM runs ORDER BY id")).map(({ id }) => id)).toEqual(kept);
  expect([await db.count("metrics"), await db.count("params")]).toEqual([7_500, 3]);
  expect(readdirSync(join(folder, "artifacts")).sort()).toEqual(kept);
});
