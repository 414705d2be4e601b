import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkout, startShell, temporaryFolder } from "./package/consumer.ts";
import { createDatabase } from "./support/database.ts";

test("the examples of docs/detach.md run, and leave what the page says", async () => {
  const db = await createDatabase("");
  const folder = temporaryFolder();
  const prelude = `export DATABASE_URL='${db.url}'; exec 2>&1; drain() { "${process.execPath}" "${checkout}/dist/cli/main.js" "$@"; }`;
  const page = readFileSync(join(checkout, "docs/detach.md"), "utf8");

  for (const [, language, code] of page.matchAll(/```(\w+)\n(.*?)```/gs)) {
    if (language === "sql") await db.query(code);
    if (language === "json") writeFileSync(join(folder, "pg-drain.config.json"), code);
    for (const line of language === "sh" ? code.trim().split("\n") : []) {
      const [command, printed = ""] = line.split(/ +# /);
      const result = await startShell(`${prelude}; ${command.replace("pg-drain", "drain")}`, folder).done;
      expect(result.stdout, line).toContain(printed);
      expect(result.code === 0, result.stdout).toBe(!printed.startsWith("would"));
    }
  }
  const rows = async (table: string) =>
    (await db.query(`SELECT t::text FROM ${table} t ORDER BY 1`)).map(({ t }) => t).join(" ");
  expect(await Promise.all(["users", "posts", '"Run"', '"Log"', '"Invoice"'].map(rows))).toEqual([
    "(0,) (2,)",
    "(10,0) (11,0) (12,2)",
    "(2,p2)",
    "",
    "(1,)",
  ]);
});
