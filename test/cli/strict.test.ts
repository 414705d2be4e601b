import { expect, test } from "vitest";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";
import { below, PROJECTS } from "../support/twin.ts";

const SCHEMA = `${PROJECTS} ${below("projects", "issues", 1)} ${below("issues", "holds", 1, "NO ACTION")}
  ${below("issues", "bills", 1, "RESTRICT")} ${below("projects", "audits", 1, null)}
  CREATE TABLE files (owner_type text, owner_id int); CREATE TABLE logins (github_project_id int);
  CREATE SCHEMA other; CREATE TABLE other.projects (id int); CREATE TABLE other.payloads (); CREATE TABLE other.events (owner_type text, owner_id int);
  CREATE TABLE events (id int PRIMARY KEY, at timestamptz); CREATE INDEX ON events (at);
  ${below("events", "replays", 0, "NO ACTION")} CREATE TABLE payloads (event_id int, at timestamptz)`;
const old = { table: "events", column: "at", olderThan: "7 days" };

test("doctor --strict names each reference that has no rule, until all have one", async () => {
  const { url } = await createDatabase(SCHEMA);
  const config = { parents: { projects: {} }, retention: { old } };
  expect((await runCommand(["doctor"], { url, config })).code).toBe(0);
  const { code, json } = await runCommand(["doctor", "--strict", "--json"], { url, config });
  const errors = json.findings
    .filter(({ severity }) => severity === "error")
    .map(({ key }) => key.replace("public.", ""));
  expect([code, errors.sort()]).toEqual([
    3,
    [
      "audits.project_id",
      "files.owner_id",
      "holds.issue_id",
      "logins.github_project_id",
      "payloads.event_id",
      "replays.event_id",
    ],
  ]);

  const rules = {
    follow: ["replays.event_id"],
    ignore: ["audits.project_id", "*.github_project_id", "files.*"],
    untranslated: ["a callback"],
  };
  const orphans = [{ from: "payloads.event_id", to: "events.id", column: "at" }];
  const decided = { ...config, extends: [rules], protect: ["holds.issue_id"], retention: { old: { ...old, orphans } } };
  expect(await runCommand(["doctor", "--strict"], { url, config: decided })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("a callback"),
  });
});

test("the grants cover what a set reads", async () => {
  const { url } = await createDatabase(
    `${PROJECTS} ${below("projects", "issues", 1, "NO ACTION")} CREATE TABLE heirs (id int)`,
  );
  const detach = [{ from: "issues.project_id", set: { project_id: "(SELECT min(id) FROM heirs)" } }];
  const { stdout } = await runCommand(["doctor", "--grants"], { url, config: { parents: { projects: {} }, detach } });
  expect(stdout).toContain("GRANT SELECT ON public.heirs");
});

test("doctor --strict does not pass with nothing to check, nor doctor on a connection that cannot write", async () => {
  const { url } = await createDatabase(PROJECTS);
  expect((await runCommand(["doctor", "--strict"], { url })).code).toBe(2);
  const readOnly = `${url}?options=${encodeURIComponent("-c default_transaction_read_only=on")}`;
  expect(await runCommand(["doctor"], { url: readOnly, config: { parents: { projects: {} } } })).toMatchObject({
    code: 3,
    stdout: expect.stringContaining("read-only"),
  });
});
