import { expect, test } from "vitest";
import { drain } from "../../src/index.ts";
import { verify as verifyRow } from "../../src/library/verify.ts";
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

async function verifying(schema: string) {
  const db = await createMigratedDatabase(schema);
  const verify = (line: string, config = {}) => {
    const [table = "", ...words] = line.split(" ");
    const key = words.length > 1 ? Object.fromEntries(words.map((word) => word.split("="))) : words[0];
    return verifyRow(db.pool, { table, key }, config);
  };
  return { db, verify };
}

test("verify finds a key in the archives of other work, in deleted rows and in old values", async () => {
  const { db, verify } = await verifying(`
    CREATE TABLE users (id int PRIMARY KEY);
    CREATE TABLE teams (id int PRIMARY KEY);
    CREATE TABLE seats (team int REFERENCES teams ON DELETE CASCADE, holder int REFERENCES users ON DELETE CASCADE,
      user_id text, kind text, subject int, note text, UNIQUE (team, holder));
    CREATE TABLE desks (id int PRIMARY KEY, team int, holder int REFERENCES users,
      FOREIGN KEY (team, holder) REFERENCES seats (team, holder) ON DELETE SET NULL);
    INSERT INTO users SELECT generate_series(1, 5); INSERT INTO teams VALUES (1), (2), (3);
    INSERT INTO seats VALUES (1, 1, '2', 'Team', 5), (2, NULL, NULL, 'User', 3), (3, 4, NULL, NULL, NULL);
    INSERT INTO desks VALUES (1, 3, 4)`);
  for (const key of [1, 2, 3]) await drain(db.pool, { table: "teams", key }, { parents: { teams: { archive: "1d" } } });
  await db.query(`DELETE FROM users;
    DELETE FROM pgdrain.archive_rows WHERE archive_id = 3 AND shape ->> 'label' = 'public.seats'`);
  const config = { links: [{ from: "seats.subject", to: "users.id", where: "seats.kind = 'User'" }] };
  for (const [user, ids] of Object.entries({ 1: ["1"], 2: ["1"], 3: ["2"], 4: ["3"], 5: [] }))
    expect(await verify(`users ${user}`, config)).toMatchObject({
      status: ids.length > 0 ? "remains" : "erased",
      archives: ids.map((id) => ({ id })),
      findings: [],
    });

  await db.query("ALTER TABLE seats DROP note");
  expect(await verify("users 1")).toMatchObject({ archives: [{ id: "1" }], findings: [{ code: "not_verified" }] });
});

test("verify searches the columns that are named like a key, and no others", async () => {
  const { verify } = await verifying(`
    CREATE TABLE people (id int PRIMARY KEY, invited_by_person_id int);
    CREATE TABLE team_people (id int PRIMARY KEY);
    CREATE TABLE audit (person_id int, "createdByPersonId" bigint, team_person_id int, salesperson_id int);
    CREATE TABLE boards (tenant text, id int, PRIMARY KEY (tenant, id));
    CREATE TABLE log (tenant text, id int, board_id int);
    CREATE TABLE hits (board_id int);
    CREATE TABLE products (sku text PRIMARY KEY);
    CREATE TABLE sales (sku text, product_id int);
    CREATE SCHEMA other; CREATE TABLE other.people (id int PRIMARY KEY); CREATE TABLE other.audit (person_id int);
    INSERT INTO people VALUES (2, 1); INSERT INTO other.audit VALUES (1);
    INSERT INTO audit VALUES (1, 1, 0, 0), (0, 1, 0, 0), (0, 0, 1, 1);
    INSERT INTO hits VALUES (1); INSERT INTO log VALUES ('a', 9, 1), ('b', 9, 1), ('a', 1, 2);
    INSERT INTO sales VALUES ('7', 0), ('8', 7), ('8', 8)`);
  expect((await verify("people 1")).rowsByTable).toEqual({ "public.audit": 2, "public.people": 1 });
  expect((await verify("products 7")).rowsByTable).toEqual({ "public.sales": 2 });
  const boards = await verify("boards tenant=a id=1");
  expect(boards.rowsByTable).toEqual({ "public.log": 1 });
  expect(boards.findings).toMatchObject([{ problem: expect.stringContaining("public.hits.board_id") }]);
});

test("verify does not trust a foreign key that the server has not enforced", async () => {
  const { db, verify } = await verifying(`
    CREATE TABLE orgs (id int PRIMARY KEY, slug text UNIQUE);
    CREATE TABLE seats (owner int, payer text);
    INSERT INTO seats VALUES (1, 'a')`);
  const isNew = Number((await db.query("SHOW server_version_num"))[0]?.server_version_num) >= 180000;
  await db.query(`ALTER TABLE seats ADD FOREIGN KEY (owner) REFERENCES orgs ${isNew ? "NOT ENFORCED" : "NOT VALID"},
    ADD FOREIGN KEY (payer) REFERENCES orgs (slug) NOT VALID`);
  expect(await verify("orgs 1")).toMatchObject({
    rowsByTable: { "public.seats": 1 },
    findings: [{ problem: expect.stringContaining("public.seats.payer") }],
  });
});
