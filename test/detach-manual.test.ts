import { expect, test } from "vitest";
import { createDatabase } from "./support/database.ts";
import { followBlocks, readPage } from "./support/manual.ts";

test("the examples of docs/guides/detach.md run, and leave what the page says", async () => {
  const db = await createDatabase("");
  await followBlocks(readPage("docs/guides/detach.md"), {
    db,
    checkLine(comment, { code, stdout, stderr }) {
      expect(stdout + stderr).toContain(comment);
      expect(code === 0).toBe(!comment.startsWith("would"));
    },
  });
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
