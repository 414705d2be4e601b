import { expect, test } from "vitest";
import { plan } from "../../src/library/plan.ts";
import { projectsDatabase } from "../cli/fixture.ts";
import { runCommand } from "../support/command.ts";

test("plan() gives what plan --json prints, on a pool or a client", async () => {
  const db = await projectsDatabase();
  const cases = [
    [1, {}],
    [3, {}],
    [3, { follow: ["invoices.project_id"] }],
    [undefined, {}],
  ];
  const client = await db.connect();
  const statuses = [];
  for (const [i, [key, config]] of cases.entries()) {
    const args = ["plan", "projects", ...(key ? [String(key)] : []), "--json"];
    const { json } = await runCommand(args, { url: db.url, config });
    expect(await plan(i % 2 ? client : db.pool, { table: "projects", key }, config)).toStrictEqual(json);
    statuses.push(json.status);
  }
  expect(statuses).toEqual(["ready", "refused", "ready", "ready"]);
});

test("plan() throws for a missing row and for bad input", async () => {
  const { pool } = await projectsDatabase();
  const codeOf = (parent, options?) => plan(pool, parent, options).catch(({ code }) => code);
  expect(await codeOf({ table: "projects", key: 9 })).toBe("not_found");
  expect(await codeOf({ table: "projects", key: "x" })).toBe("invalid_key");
  expect(await codeOf({ table: "projects", key: null })).toBe("invalid_key");
  expect(await codeOf({ table: "projects", id: 1 })).toBe("invalid_usage");
  expect(await codeOf({ table: "project" })).toBe("unknown_table");
  expect(await codeOf({ table: "projects" }, { folow: [] })).toBe("invalid_config");
});

test("plan() leaves its caller's transaction alone", async () => {
  const client = await (await projectsDatabase()).connect();
  await client.query("BEGIN; INSERT INTO projects VALUES (4)");
  await expect(plan(client, { table: "projects", key: 1 })).rejects.toMatchObject({ code: "inside_transaction" });
  expect((await client.query("SELECT FROM projects")).rowCount).toBe(4);
});
