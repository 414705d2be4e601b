import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { enqueueBulk } from "../src/index.ts";
import { temporaryFolder } from "./package/consumer.ts";
import { createQueue, eventually } from "./queue/queue.ts";
import { createDatabase } from "./support/database.ts";
import { followBlocks, readPage } from "./support/manual.ts";

test("the examples of docs/guides/bulk.md run, and print what their comments say", async () => {
  const { db, worker } = await createQueue("", createDatabase);
  const folder = temporaryFolder();
  writeFileSync(join(folder, "pg-drain.config.json"), JSON.stringify({ parents: { users: {} } }));

  await followBlocks(readPage("docs/guides/bulk.md"), {
    db,
    folder,
    scope: { enqueueBulk, tx: db.pool },
    checkLine(comment, { code, stdout, stderr }) {
      expect(stdout + stderr).toContain(comment);
      expect(code).toBe(comment.startsWith("Skipped") ? 1 : 0);
    },
  });
  await worker({ parents: { users: {} } });
  await eventually(async () => (await db.count("pgdrain.drains", "status = 'completed'")) === 4);
  expect(await db.count("users")).toBe(100 - 20 - 2 - 8 - 9 - 10 - 3 - 10 - 2);
});
