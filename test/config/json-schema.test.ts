import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { z } from "zod";
import { configSchema } from "../../src/config/schema.ts";

const generated = z.toJSONSchema(configSchema, { io: "input", unrepresentable: "any", target: "draft-7" });

test("config.schema.json is up to date; vitest's -u rewrites it", async () => {
  const text = JSON.stringify({ title: "pg-drain configuration", ...generated }, null, 2);
  await expect(`${text}\n`).toMatchFileSnapshot("../../config.schema.json");
});

test("docs/reference/configuration.md names every setting", () => {
  const page = readFileSync(new URL("../../docs/reference/configuration.md", import.meta.url), "utf8");
  const names = new Set<string>();
  JSON.stringify(generated, (key, value) => {
    if (key === "properties") for (const name of Object.keys(value)) names.add(name);
    return value;
  });
  expect(names).toContain("columnUnit");
  const named = new Set(page.match(/`[^`\n]+`/g)?.flatMap((code) => code.split(/[`.]/)));
  expect([...names].filter((name) => !named.has(name))).toEqual([]);
});
