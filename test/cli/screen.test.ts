import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { temporaryFolder } from "../package/consumer.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import { below, PROJECTS, trigger } from "../support/twin.ts";

const repeat = (times: number, make: (i: number) => string) =>
  Array.from({ length: times }, (_, i) => make(i + 1)).join("");

/** Table `part_n` has n rows for each project, a trigger and no index, and `loose_n` refers to it with no foreign key. */
function wideSchema(tables: number) {
  const part = (i: number) => `${below("projects", `part${i}s`, i)} DROP INDEX part${i}s_project_id_idx;
    ${trigger(`audit_${i}`, `AFTER DELETE ON part${i}s`, "RETURN NULL")} ${below(`part${i}s`, `loose${i}s`, 1, null)}`;
  return `${PROJECTS} ${repeat(tables, part)} ${below("projects", "unused", 0)} ${below("projects", "invoices", 1, "NO ACTION")}`;
}

function expectScreen(text: string) {
  const lines = text.split("\n");
  expect(lines.length, text).toBeLessThanOrEqual(50);
  expect(lines.filter((line) => line.length > 160)).toEqual([]);
}

const pasted = (text: string) => /^\{\n.*^\}$/ms.exec(text)?.[0] ?? "";

test.for([
  [3, [], /\/\/ AFTER ROW, audit_3\(\), mentions no ancestor/],
  [20, [], /\/\/ these mention no ancestor/],
  [70, ["--all"], /BEGIN RETURN NULL; END/],
] as const)("with %i tables, plan fits a screen and one paste is enough", async ([tables, flags, detail]) => {
  const { url } = await createDatabase(wideSchema(tables));
  const cwd = temporaryFolder();
  const command = (...args: string[]) => runCommand([...args, "projects", "1"], { url, cwd });
  const { code, stdout } = await command("plan");
  expect(code).toBe(3);
  expectScreen(stdout);
  expect(stdout).toMatch(new RegExp(`^Refused: public.projects 1 .*\\n.*\\n\\nTable .*\\npublic.part${tables}s `));
  expect(stdout).toContain(`DELETE triggers that are not accepted (${tables})`);
  expect(stdout).not.toContain("unused");

  const full = flags.length > 0 ? (await command("plan", ...flags)).stdout : stdout;
  expect(full).toMatch(detail);
  writeFileSync(join(cwd, "pg-drain.config.json"), pasted(full));
  const result = await command("run", "--yes");
  expect(result.code, result.stderr).toBe(0);
  expectScreen(result.stdout);
  expect(result.stderr.split("\n").length).toBeLessThan(10);
  expect(result.stdout).toMatch(new RegExp(`Updated\\npublic.loose${tables}s +${tables} `));
});

test("a refusal and doctor fit a screen, and their JSON stays whole", async () => {
  const { url } = await createMigratedDatabase(wideSchema(40));
  const options = { url, config: { parents: { projects: {} }, batchSize: 20 } };
  const [text, { json }, brief, all] = await Promise.all(
    ["run projects 1 -y", "run projects 1 -y --json", "doctor", "doctor --all"].map((line) =>
      runCommand(line.split(" "), options),
    ),
  );
  const refusal = text.stderr.slice(text.stderr.indexOf("pg-drain: "));
  expectScreen(refusal);
  expect(refusal).toMatch(
    /^pg-drain: Cannot drain public.projects 1:\nerror: DELETE triggers .*\(40\).*error: Rows that a foreign key or protect keeps/s,
  );
  expect(text.stderr).toContain("38 more warnings of this kind, unlinked_column");
  expect(text.stderr.split("\n").length).toBeLessThan(40);
  expect(json.error.message.length).toBeLessThan(800);
  expect(json.error.message).toContain("40 × trigger_not_accepted, 1 × protected");
  expect(json.error.findings).toHaveLength(81);
  expectScreen(brief.stdout);
  expect(all.stdout.match(/CREATE INDEX/g)).toHaveLength(40);
});

test("beside a configuration, plan prints the lists that grow, each whole", async () => {
  const { url } = await createDatabase(wideSchema(2));
  const config = { allowTriggers: ["part1s.audit_1"], http: { token: "secret" } };
  const { stdout } = await runCommand(["plan", "projects", "1"], { url, config });
  expect(stdout).toMatch(
    /put them in pg-drain.config.json.*"allowTriggers": \[.*\n +"part1s.audit_1",\n +"part2s.audit_2", \/\//s,
  );
  expect(stdout).not.toMatch(/secret|^\{/m);
});

test("names that hold line breaks or quotes cannot break out of a comment", async () => {
  const name = '"a\n""b\u2028*/"';
  const db =
    await createDatabase(`${PROJECTS} CREATE TABLE ${name} (id int PRIMARY KEY, project_id int REFERENCES projects);
    INSERT INTO ${name} VALUES (1, 1); CREATE FUNCTION ${name}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER ${name} AFTER DELETE ON ${name} EXECUTE FUNCTION ${name}()`);
  const { stdout } = await runCommand(["plan", "projects", "1"], { url: db.url });
  const config = `export default ${pasted(stdout)}`;
  expect(await runCommand(["run", "projects", "1", "-y"], { url: db.url, config })).toMatchObject({ code: 0 });
});

test("init <table> writes the suggestions commented out, and with them a drain completes", async () => {
  const db = await createDatabase(wideSchema(2));
  const options = { url: db.url, cwd: temporaryFolder() };
  const run = async () => (await runCommand(["run", "projects", "1", "-y"], options)).code;
  expect((await runCommand(["init", "project"], options)).code).toBe(2);
  expect((await runCommand(["init", "projects"], options)).code).toBe(0);
  expect(await run()).toBe(3);
  const file = join(options.cwd, "pg-drain.config.mjs");
  writeFileSync(file, readFileSync(file, "utf8").replace(/^ {4}\/\/ /gm, ""));
  expect(await run()).toBe(0);
  expect(await db.count("loose2s")).toBe(2);
});

test("for many rows, plan spells out what would keep any of them from being skipped", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "invoices", 1, "RESTRICT")}
    ${below("invoices", "refunds", 1, "RESTRICT")} DELETE FROM refunds WHERE id = 1`);
  const args = ["projects", "--where", "true"];
  const { code, stdout } = await runCommand(["plan", ...args], { url: db.url });
  expect(code).toBe(1);
  expect(stdout).toContain("2 of the chosen rows would stay.");
  const config = `export default ${pasted(stdout).replace(/^ {4}\/\/ /gm, "")}`;
  expect((await runCommand(["run", ...args, "-y"], { url: db.url, config })).code).toBe(0);
  expect(await db.count("projects")).toBe(0);
});
