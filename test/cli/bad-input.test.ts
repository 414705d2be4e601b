import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pLimit from "p-limit";
import { expect, test } from "vitest";
import { checkout, startShell, temporaryFolder } from "../package/consumer.ts";
import { type CommandOptions, freePort, runCommand } from "../support/command.ts";
import { createMigratedDatabase } from "../support/database.ts";
import { CONFIG, projectsDatabase } from "./fixture.ts";

async function expectOneLine(command: string, options: CommandOptions, code: number, message: RegExp) {
  const result = await runCommand(command.split(" "), options);
  expect.soft(result, command).toMatchObject({ code, stdout: "", stderr: expect.stringMatching(/^pg-drain: .+\n$/) });
  expect.soft(result.stderr, command).toMatch(message);
  return result.stderr;
}

test("bad input gets one line with its cause and remedy, and deletes nothing", async () => {
  const db = await projectsDatabase();
  const before = await db.contents();
  const cases: [command: string, code: number, message: RegExp, config?: object | string][] = [
    ["rnu projects 1", 2, /unknown command 'rnu'\. Did you mean run\?/],
    ["run projects 1 --yse", 2, /unknown option '--yse'\. Did you mean --yes\?/],
    ["run projects", 2, /Say which rows in one way: by key, with --where or with --keys-from/],
    ["run projects 1", 2, /no terminal.*Add --yes/],
    ["run project 1 -y", 2, /no table project\. Did you mean projects\?/],
    ["run Boards 1 -y", 2, /Did you mean "Boards"\?/],
    ["run recent 1 -y", 2, /is a view\. Name the table/],
    ["run logs 1 -y", 2, /has no key.*Add a primary key/],
    ["run projects undefined -y", 2, /"undefined".*Give its id \(integer\)/],
    ["run projects 9007199254740993 -y", 2, /out of range.*Give its id/],
    ["run projects 1 2 -y", 2, /takes one key/],
    ['run "Boards" a -y', 2, /tenant=… id=…/],
    ["run projects 99 -y", 3, /no such row.*--if-exists/],
    ["run projects 3 -y", 3, /invoices\.project_id.*follow/],
    ["run projects 1 -y --config missing.json", 2, /no configuration file missing\.json/],
    ["run projects 1 -y", 2, /Did you mean batchSize\?/, { batchsize: 5 }],
    ["run projects 1 -y", 2, /Cannot read pg-drain\.config\.mjs/, "export default {"],
    ["run projects 1 -y", 2, /parents.*"doomed" does not exist/, { parents: { projects: { where: "doomed" } } }],
    ["retention run old_event -y", 2, /Did you mean old_events\?/, CONFIG],
    ["retention run old_events", 2, /Add --yes/, CONFIG],
    ["enqueue issues 1 -y", 3, /does not drain issues.*"parents"/, CONFIG],
    ["enqueue projects 1 -y --delay 7", 2, /--delay: "7" has no unit/, CONFIG],
    ["enqueue projects 1 -y", 2, /Run: pg-drain migrate/, CONFIG],
    ["show abc", 2, /is not an id/],
    ["list --status done", 2, /Use one of queued, /],
  ];
  // All at once they would starve the other test file of the processor.
  await pLimit(2).map(cases, ([command, code, message, config]) =>
    expectOneLine(command, { url: db.url, config }, code, message),
  );
  expect(await db.contents()).toEqual(before);
});

test("two configuration files are not chosen between", async () => {
  const { url } = await projectsDatabase();
  const cwd = temporaryFolder();
  writeFileSync(join(cwd, "pg-drain.config.ts"), "export default {};");
  await expectOneLine("plan projects", { url, cwd, config: {} }, 2, /Both .* choose with --config/);
});

test.for(["pg-drain.config.js", "pg-drain.config.json.txt"])("a file called %s is not passed over", async (name) => {
  const { url } = await projectsDatabase();
  const cwd = temporaryFolder();
  writeFileSync(join(cwd, name), "");
  await expectOneLine("run projects 1 -y", { url, cwd }, 2, /not read by that name\. Call it .*--no-config/);
});

test("a wrong DATABASE_URL is named, and its password is not printed", async () => {
  const db = await projectsDatabase();
  const { host, port } = new URL(db.url);
  const { name: role } = await db.createRole();
  const malformed = [
    `postgres://${role}:hunter2#x@${host}/app`,
    `postgres://${role}:x@127.0.0.1:${port}?hunter2@${host}/app`,
    `postgres://${role}:x@127.0.0.1:${port}/hunter2?y@${host}/app`,
    `postgres://127.0.0.1:${port}/hunter2?a=b@${host}/app`,
    `postgres://${role}:/hunter2@${host}/app`,
    `postgres://${role}:hunter2@${host}x/app`,
    `${role}:hunter2@${host}/app`,
    `host=127.0.0.1 port=${port} password=hunter2`,
  ];
  const unreachable = [
    `postgres://${role}:hunter2@127.0.0.1:${await freePort()}/app`,
    `postgres://${role}:hunter2@${host}/missing`,
  ];
  const printed = await Promise.all([
    ...malformed.map((url) =>
      expectOneLine("plan projects", { url }, 2, /DATABASE_URL is not a PostgreSQL URL\. Write/),
    ),
    ...unreachable.map((url) =>
      expectOneLine("plan projects", { url }, 1, /Cannot reach the database.*Check DATABASE_URL/),
    ),
  ]);
  expect(printed.join("")).not.toContain("unter2");
});

test("with no password at all, the error says where to give one", async () => {
  const url = Object.assign(new URL((await projectsDatabase()).url), { password: "" }).href;
  const config = "import 'absent'; export default { password: () => 'unread' }";
  await expectOneLine("status", { url, config }, 1, /asks for a password.*PGPASSWORD.*doctor/);
});

test("output that nobody reads ends quietly, and output that cannot be written fails the command", async () => {
  const { url } = await createMigratedDatabase();
  const command = `node "${checkout}/dist/cli/main.js" status --json`;
  const shell = (script: string) => startShell(script, temporaryFolder(), { DATABASE_URL: url }).done;
  expect(await shell(`${command} --watch | head -1`)).toMatchObject({ code: 0, stderr: "" });
  if (existsSync("/dev/full"))
    expect(await shell(`${command} > /dev/full`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("Cannot write the output"),
    });
});
