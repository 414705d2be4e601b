import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { DrainError } from "../../src/index.ts";
import { checkout, codeBlocks, shell, startShell, temporaryFolder } from "../package/consumer.ts";
import { type TestDatabase, until } from "../support/database.ts";
import { readPage } from "../support/manual.ts";
import { drainAll } from "../support/twin.ts";

export const PG_DRAIN = `"${process.execPath}" "${checkout}/dist/cli/main.js"`;

export function copyOfApplication(name: string) {
  const folder = temporaryFolder();
  cpSync(join(import.meta.dirname, name), folder, { recursive: true });
  return { folder, rulesText: () => readFileSync(join(folder, "pg-drain.rules.json"), "utf8") };
}

/** `command` loads the manual's recipe from the file `recipe`, and calls it for two rows. It rolls one call back. */
export async function expectRecipe(db: TestDatabase, folder: string, language: string, table: string, command: string) {
  const blocks = codeBlocks(readPage("docs/guides/orm.md"));
  const find = (wanted: string) => blocks.find((block) => block.language === wanted)?.code ?? "";
  writeFileSync(join(folder, "recipe"), find(language));
  writeFileSync(
    join(folder, "pg-drain.config.json"),
    JSON.stringify({ ...JSON.parse(find("json")), parents: { [table]: {} } }),
  );
  const before = await db.count(table);
  await shell(`${PG_DRAIN} migrate; ${command}; ${PG_DRAIN} worker --once`, folder, { DATABASE_URL: db.url });
  expect(await db.query("SELECT status FROM pgdrain.drains")).toEqual([{ status: "completed" }]);
  expect(await db.count(table)).toBe(before - 1);
}

interface Comparison {
  readonly db: TestDatabase;
  readonly rules: object;
  readonly folder: string;
  /** Starts the ORM. For each line with a table and a key it deletes that row, and prints "deleted" or "refused". */
  readonly command: string;
  /** In order: a table, its key column, and how many of its rows to try. */
  readonly parents: [table: string, column: string, rows: number][];
  readonly fastCascade?: boolean;
}

/** Deletes row after row with the ORM on a twin, and by a drain. Both must agree each time. Gives the outcomes by table. */
export async function expectLikeOrm({ db, rules, folder, command, parents, fastCascade }: Comparison) {
  const twin = await db.twin();
  const orm = startShell(command, folder, { DATABASE_URL: twin.url });
  const ended = orm.done.then(({ stderr }) => `The ORM has ended: ${stderr}`);
  const answers = () => orm.output.stdout.match(/^(deleted|refused)$/gm) ?? [];
  const outcomes: Record<string, Set<string>> = {};
  let asked = 0;

  for (const [table, column, rows] of parents) {
    // Row 1 of the users is the placeholder.
    const keys = `SELECT ${column}::text AS key FROM ${table} WHERE ${table.includes("user") ? `${column} > 1` : "true"} ORDER BY ${column} LIMIT ${rows}`;
    for (const { key } of await db.query(keys)) {
      if ((await db.count(table, `${column} = '${key}'`)) === 0) continue;
      orm.type(`${table} ${key}\n`);
      const position = asked++;
      const expected = await Promise.race([until(() => answers()[position]), ended]);
      const outcome = await drainAll(db, { extends: [rules], fastCascade }, { table, key }).then(
        () => "deleted",
        (error) => (error instanceof DrainError && error.kind === "refused" ? "refused" : Promise.reject(error)),
      );
      expect(outcome, `${table} ${key}`).toBe(expected);
      expect(await db.contents(), `${table} ${key}`).toEqual(await twin.contents());
      outcomes[table] = (outcomes[table] ?? new Set()).add(outcome);
    }
  }
  return Object.fromEntries(Object.entries(outcomes).map(([table, all]) => [table, [...all].sort().join(", ")]));
}
