import { expect, test } from "vitest";
import { createDatabase } from "./support/database.ts";
import { followBlocks, readPage } from "./support/manual.ts";

/** Follows a guide, and gives the rows that these tables are left with. */
async function rowsAfter(guide: string, tables: string[]) {
  const db = await createDatabase("");
  await followBlocks(readPage(`docs/guides/${guide}`), {
    db,
    adapt: (block) => ({ ...block, code: block.code.replace(/ +# (refused|completed)/g, " --json$&") }),
    checkLine(comment, { code, stdout, stderr }) {
      if (comment.startsWith("refused: ")) expect(`refused: ${JSON.parse(stdout).error.code}`).toBe(comment);
      else expect(stdout + stderr).toContain(comment);
      expect(code).toBe(/^(would|refused)/.test(comment) ? 3 : 0);
    },
  });
  const rows = async (table: string) =>
    (await db.query(`SELECT t::text FROM ${table} t ORDER BY 1`)).map(({ t }) => t).join(" ");
  return Promise.all(tables.map(rows));
}

test("the examples of detach.md keep, hand over and blank what the page says", async () => {
  expect(await rowsAfter("detach.md", ["users", "posts", "comments", "documents"])).toEqual([
    "(0,,) (2,,)",
    "(10,0) (11,0) (12,2)",
    "(,deleted,)",
    "(2)",
  ]);
});

test("the example of links.md reaches each table that has the column", async () => {
  expect(await rowsAfter("links.md", ['"Run"', '"Log"', '"Invoice"'])).toEqual(["(2,p2)", "", "(1,)"]);
});

test("the example of holds.md keeps both held companies", async () => {
  expect(await rowsAfter("holds.md", ["companies", "contacts", "disputes"])).toEqual(["(1) (2)", "(10,1,t)", "(2)"]);
});
