import { expect, test } from "vitest";
import { checkout, codeBlocks, readme, shell } from "./package/consumer.ts";
import { createDatabase } from "./support/database.ts";

test("the demo prints what the README shows, and leaves DATABASE_URL alone", async () => {
  const db = await createDatabase();
  const { stdout } = await shell("npm run --silent demo", checkout, { DATABASE_URL: db.url });
  const shown = codeBlocks(readme).find(({ code }) => code.startsWith("$ npm run demo\n"))?.code ?? "";
  const withoutTimes = (text: string) => text.replace(/[\d.]+ (s|slices)\b/g, "$1").replace(/ +/g, " ");
  expect(withoutTimes(`$ npm run demo\n${stdout}`)).toBe(withoutTimes(shown));
  expect(await db.contents()).toEqual({});
  expect(await db.count("pg_namespace", "nspname ~ 'pgdrain'")).toBe(0);
});
