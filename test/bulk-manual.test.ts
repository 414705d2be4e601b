import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { enqueueBulk } from "../src/index.ts";
import { checkout, startShell, temporaryFolder } from "./package/consumer.ts";
import { createQueue, eventually } from "./queue/queue.ts";
import { createDatabase } from "./support/database.ts";

const AsyncFunction = (async () => {}).constructor;

test("the examples of docs/bulk.md run, and print what their comments say", async () => {
  const { db, worker } = await createQueue("", createDatabase);
  const folder = temporaryFolder();
  writeFileSync(join(folder, "pg-drain.config.json"), JSON.stringify({ parents: { users: {} } }));
  const prelude = `export DATABASE_URL='${db.url}'; exec 2>&1; drain() { "${process.execPath}" "${checkout}/dist/cli/main.js" "$@"; }`;

  for (const [, language, code] of readFileSync(join(checkout, "docs/bulk.md"), "utf8").matchAll(
    /```(\w+)\n(.*?)```/gs,
  )) {
    if (language === "sql") await db.query(code);
    if (language === "ts")
      await AsyncFunction("enqueueBulk", "tx", code.replace(/^import .*/, ""))(enqueueBulk, db.pool);
    for (const line of language === "sh" ? code.trim().split("\n") : []) {
      const [command, printed = ""] = line.split(/ +# /);
      const result = await startShell(`${prelude}; ${command.replace("pg-drain", "drain")}`, folder).done;
      expect(result, line).toMatchObject({
        code: printed.startsWith("Skipped") ? 1 : 0,
        stdout: expect.stringContaining(printed),
      });
    }
  }
  await worker({ parents: { users: {} } });
  await eventually(async () => (await db.count("pgdrain.drains", "status = 'completed'")) === 4);
  expect(await db.count("users")).toBe(100 - 20 - 2 - 8 - 9 - 10 - 3 - 10 - 2);
});
