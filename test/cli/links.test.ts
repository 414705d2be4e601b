import { expect, test } from "vitest";
import { drain } from "../../src/index.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";

async function suggestedLinks(schema: string, table: string) {
  const { url } = await createDatabase(schema);
  const { findings } = (await runCommand(["plan", table, "--json"], { url })).json;
  return findings
    .filter(({ code }) => code === "unlinked_column")
    .map(({ remedy }) => Object.values(JSON.parse(remedy.match(/\{.*\}/)[0])).join(" -> "));
}

test("a link's target must be unique, and an orphan sweep's need not be", async () => {
  const db = await createDatabase(`
    CREATE TABLE users (id int PRIMARY KEY, email text, team int); CREATE UNIQUE INDEX ON users (email) WHERE id = 1;
    CREATE TABLE mails (user_id int, email text, team int, at timestamptz);
    INSERT INTO users VALUES (1, 'a', 1), (2, 'a', 1), (3, 'b', 1);
    INSERT INTO mails VALUES (2, 'a', 1, '2020-01-01Z'), (3, 'b', 1, '2020-01-01Z')`);
  const link = { from: "mails.email", to: "users.email" };
  await expect(drain(db.pool, { table: "users", key: 1 }, { links: [link] })).rejects.toMatchObject({
    code: "invalid_config",
    message: expect.stringContaining("CREATE UNIQUE INDEX ON public.users (email)"),
  });
  const links = [{ from: ["mails.team", "mails.user_id"], to: ["users.team", "users.id"] }];
  expect((await drain(db.pool, { table: "users", key: 3 }, { links })).deletedByTable["public.mails"]).toBe(1);

  const orphans = [{ ...link, column: "at" }];
  const config = { retention: { old: { table: "mails", column: "at", olderThan: "100 years", orphans } } };
  expect((await runCommand(["doctor"], { url: db.url, config })).code).toBe(0);
});

test("links are suggested by the name and type of unique columns", async () => {
  const runs = `
    CREATE TABLE runs (id serial PRIMARY KEY, run_id varchar(255) UNIQUE, uuid uuid UNIQUE, name text UNIQUE, external_id text UNIQUE);
    CREATE TABLE logs (id int PRIMARY KEY, run_id varchar(255), name text, external_id text);
    CREATE TABLE marks (run_id bigint, run_name text);
    CREATE TABLE spans ("runId" uuid, run_uuid text);
    CREATE TABLE blobs (run_id bytea)`;
  expect(await suggestedLinks(runs, "runs")).toEqual([
    "logs.run_id -> runs.run_id",
    "marks.run_id -> runs.id",
    "marks.run_name -> runs.name",
    'spans."runId" -> runs.uuid',
    "spans.run_uuid -> runs.uuid",
  ]);

  const workflows = `CREATE SCHEMA dbos;
    CREATE TABLE dbos.workflow_status (workflow_uuid text PRIMARY KEY);
    CREATE TABLE dbos.workflow_input (workflow_uuid text PRIMARY KEY);
    CREATE TABLE dbos.events (workflow_uuid text PRIMARY KEY REFERENCES dbos.workflow_status ON DELETE CASCADE)`;
  expect(await suggestedLinks(workflows, "dbos.workflow_status")).toEqual([
    "dbos.workflow_input.workflow_uuid -> dbos.workflow_status.workflow_uuid",
  ]);
});

test("a key that is itself a reference is not suggested as a target", async () => {
  const schema = `
    CREATE TABLE users (id int PRIMARY KEY); CREATE TABLE user_settings (user_id int PRIMARY KEY); CREATE TABLE logs (user_id int)`;
  expect(await suggestedLinks(schema, "user_settings")).toEqual([]);
});

test("run repeats the warning", async () => {
  const { url } = await createDatabase(
    "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1); CREATE TABLE tokens (user_id int)",
  );
  expect(await runCommand(["run", "users", "1", "-y", "--json"], { url })).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("public.tokens.user_id is named like a key"),
    json: { status: "completed", findings: [{ code: "unlinked_column" }] },
  });
});
