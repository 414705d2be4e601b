import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CATALOGUE } from "../src/findings/catalogue.ts";

test("docs/reference/findings.md lists each finding of the catalogue, and no other", () => {
  const rows = Object.entries(CATALOGUE).map(
    ([code, { severity, title, advice }]) => `| \`${code}\` | ${severity} | ${title} | ${advice} |`,
  );
  const page = readFileSync(new URL("../docs/reference/findings.md", import.meta.url), "utf8");
  expect(page.match(/^\| `.*/gm)).toEqual(rows);
});
