import { expect, test } from "vitest";
import { createDatabase } from "./support/database.ts";
import { followBlocks, readPage } from "./support/manual.ts";

const OUTCOMES = { 0: "completed", 1: "failed", 3: "refused" };

const [opening = "", ...sections] = readPage("docs/reference/limits.md").split(/^#{2,} /m);
const examples = sections.filter((text) => text.includes("```sh")).map((text) => [text.split("\n")[0], text]);

test.each(examples)("docs/reference/limits.md: %s", async (_, section) => {
  const db = await createDatabase("");
  await followBlocks(opening + section, {
    db,
    adapt: ({ language, code }) => ({ language, code: language === "sh" ? code.replace(/ +# /g, " --json$&") : code }),
    async checkLine(comment, { code, stdout }) {
      const [outcome, left] = comment.split("; issues left: ");
      expect([OUTCOMES[code], JSON.parse(stdout).error?.code].filter(Boolean).join(": ")).toBe(outcome);
      if (left) expect(await db.count("issues")).toBe(Number(left));
    },
  });
});
