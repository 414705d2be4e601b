import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkout, codeBlocks, temporaryFolder } from "./package/consumer.ts";
import { runCommand } from "./support/command.ts";
import { createDatabase } from "./support/database.ts";

const OUTCOMES = { 0: "completed", 1: "failed", 3: "refused" };

const [opening = "", ...sections] = readFileSync(join(checkout, "docs/limits.md"), "utf8").split(/^#{2,} /m);
const examples = sections.filter((text) => text.includes("```sh")).map((text) => [text.split("\n")[0], text]);

test.each(examples)("docs/limits.md: %s", async (_, section) => {
  const db = await createDatabase("");
  const cwd = temporaryFolder();
  const config = {};

  for (const { language, code } of codeBlocks(opening + section)) {
    const [, error] = code.split("-- ERROR: ");
    if (error) await expect(db.query(code)).rejects.toThrow(error.trim());
    else if (language === "sql") await db.query(code);
    if (language === "json")
      writeFileSync(join(cwd, "pg-drain.config.json"), JSON.stringify(Object.assign(config, JSON.parse(code))));
    for (const line of language === "sh" ? code.trim().split("\n") : []) {
      const [command, shown] = line.split(/ +# /);
      const [outcome, left] = shown.split("; issues left: ");
      const { code: exitCode, json } = await runCommand([...command.split(" ").slice(1), "--json"], {
        url: db.url,
        cwd,
      });
      expect([OUTCOMES[exitCode], json.error?.code].filter(Boolean).join(": "), line).toBe(outcome);
      if (left) expect(await db.count("issues"), line).toBe(Number(left));
    }
  }
});
