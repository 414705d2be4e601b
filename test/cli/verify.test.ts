import { expect, test } from "vitest";
import { drain } from "../../src/index.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";

const SCHEMA = `
  CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE);
  CREATE TABLE posts (user_id int REFERENCES users ON DELETE CASCADE);
  CREATE TABLE tokens (user_id text);
  CREATE TABLE mails (sender int, recipient int, address text);
  INSERT INTO users VALUES (1, 'a'), (2, 'b');
  INSERT INTO posts VALUES (1), (2);
  INSERT INTO tokens VALUES ('1'), ('1'), ('2');
  INSERT INTO mails VALUES (1, 1, 'a'), (2, 1, 'a'), (2, 2, 'b');`;
const links = ["mails.sender", "mails.recipient"].map((from) => ({ from, to: "users.id" }));
const USER = { table: "users", key: 1 };

test("verify counts what holds a key, and ifExists sweeps the links of a row that has gone", async () => {
  const db = await createDatabase(SCHEMA);
  const verify = (config: object) => runCommand(["verify", "users", "1", "--json"], { url: db.url, config });
  await drain(db.pool, USER);
  const left = await verify({ links: [...links, { from: "mails.address", to: "users.email" }] });
  expect(left).toMatchObject({ code: 1, json: { status: "remains", findings: [{ code: "not_verified" }] } });
  expect(left.json.rowsByTable).toEqual({ "public.tokens": 2, "public.mails": 2 });

  const config = { links: [...links, { from: "tokens.user_id", to: "users.id" }] };
  await expect(drain(db.pool, USER, config)).rejects.toMatchObject({ code: "not_found" });
  const { deletedByTable } = await drain(db.pool, USER, { ...config, ifExists: true });
  expect(deletedByTable).toEqual(left.json.rowsByTable);
  expect(await verify(config)).toMatchObject({ code: 0, json: { status: "erased", findings: [] } });
});

test("verify names the archive that holds a row, also where another's drain took it", async () => {
  const db = await createMigratedDatabase(`
    CREATE TABLE teams (id text PRIMARY KEY);
    CREATE TABLE users (id int PRIMARY KEY, team text REFERENCES teams ON DELETE CASCADE);
    INSERT INTO teams VALUES ('a'); INSERT INTO users VALUES (1, 'a')`);
  await drain(db.pool, { table: "teams", key: "a" }, { parents: { teams: { archive: "1 day" } } });
  const verify = (key: string) => runCommand(["verify", "users", key, "--json"], { url: db.url, config: {} });
  expect(await verify("1")).toMatchObject({ code: 1, json: { archives: [{ kind: "drain", id: "1" }] } });
  expect(await verify("2")).toMatchObject({ code: 0, json: { archives: [] } });
});
