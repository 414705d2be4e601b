import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  checkout,
  cloneCheckout,
  codeBlocks,
  expectTypesToCheck,
  shell,
  startShell,
  temporaryFolder,
} from "./package/consumer.ts";
import { createDatabase } from "./support/database.ts";

const readme = readFileSync(join(checkout, "README.md"), "utf8");

test("the steps work as written in an empty folder, installing from a git URL", { timeout: 400_000 }, async () => {
  const db = await createDatabase();
  const env = { DATABASE_URL: db.url, npm_config_allow_git: "all" };
  const folder = temporaryFolder();
  const steps = readme.slice(readme.indexOf("## Step by step")).replaceAll("/path/to/pg-drain", await cloneCheckout());
  let worker: ReturnType<typeof startShell> | undefined;

  for (const { language, code } of codeBlocks(steps)) {
    if (language === "js") writeFileSync(join(folder, /^\/\/ (\S+)/.exec(code)?.[1] as string), code);
    else if (code === "npx pg-drain worker\n") worker = startShell(code, folder, env);
    else if (language === "sh") await shell(code, folder, env);
    else {
      for (const [, command = "", shown] of code.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm)) {
        const { stdout } = await shell(command, folder, env);
        if (shown) expect(stdout, command).toBe(shown);
      }
    }
  }

  expect(await db.query("SELECT id FROM projects ORDER BY id")).toEqual([{ id: 45 }, { id: 46 }]);
  expect(await db.count("comments")).toBe(20_000);
  worker?.signal("SIGINT");
  expect((await worker?.done)?.stderr).toContain("worker stopped");
  await expectTypesToCheck(folder);
});

test("the demo prints what the README shows, and leaves DATABASE_URL alone", { timeout: 180_000 }, async () => {
  const db = await createDatabase();
  const { stdout } = await shell("npm run --silent demo", checkout, { DATABASE_URL: db.url });
  const shown = codeBlocks(readme).find(({ code }) => code.startsWith("$ npm run demo\n"))?.code ?? "";
  const withoutTimes = (text: string) => text.replace(/[\d.]+ (s|slices)\b/g, "$1").replace(/ +/g, " ");
  expect(withoutTimes(`$ npm run demo\n${stdout}`)).toBe(withoutTimes(shown));
  expect(await db.contents()).toEqual({});
  expect(await db.count("pg_namespace", "nspname ~ 'pgdrain'")).toBe(0);
});
