import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkout, codeBlocks, temporaryFolder } from "../package/consumer.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";

const page = readFileSync(join(checkout, "docs/guides/plan.md"), "utf8");

test("the example of docs/guides/plan.md prints what the page shows", async () => {
  const [schema, ...steps] = codeBlocks(page).map(({ code }) => code);
  const options = { url: (await createDatabase(schema)).url, cwd: temporaryFolder() };
  expect(steps).toHaveLength(2);
  for (const step of steps) {
    const [, command, shown] = /^\$ pg-drain (.*?)\n(.*)$/s.exec(step) ?? [];
    expect((await runCommand(command.split(" "), options)).stdout).toBe(shown);
    writeFileSync(join(options.cwd, "pg-drain.config.json"), /^\{\n.*^\}$/ms.exec(shown)?.[0] ?? "{}");
  }
});
