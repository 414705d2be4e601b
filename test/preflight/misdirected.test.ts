import { expect, test } from "vitest";
import { expire, jobs } from "../retention/support.ts";
import { createDatabase } from "../support/database.ts";
import { expectRefusal } from "../support/twin.ts";

/** Step 1 has a job and an account of its number, and step 50 only an account. */
const schema = (columns: string, more = "") => `${jobs(5)}
  CREATE TABLE accounts (id int PRIMARY KEY); INSERT INTO accounts VALUES (1), (2), (3), (50);
  CREATE TABLE steps (${columns}, at timestamptz DEFAULT '2020-01-01Z'); INSERT INTO steps VALUES (1), (2), (3), (50); ${more}`;
const entry = (column: string, where?: string) => ({ from: `steps.${column}`, to: "jobs.id", ...(where && { where }) });
const policy = (link: ReturnType<typeof entry>) => ({ orphans: [{ ...link, column: "at" }] });
const POLYMORPHIC = schema(
  "item_id int, item_type text",
  "UPDATE steps SET item_type = CASE item_id WHEN 50 THEN 'Account' ELSE 'Job' END",
);

test.for([
  ["its name", schema("account_id int"), entry("account_id")],
  ["its foreign key", schema("owner int REFERENCES accounts"), entry("owner")],
  [
    "a name that foreign keys teach",
    schema("payer_id int", "CREATE TABLE bills (payer_id int NOT NULL REFERENCES accounts)"),
    entry("payer_id"),
  ],
  ["its types", POLYMORPHIC, entry("item_id")],
  ["the type that the entry picks", POLYMORPHIC, entry("item_id", "item_type <> ''")],
] as const)("an orphans entry is refused if its column refers to another table by %s", async ([, sql, link]) => {
  const db = await createDatabase(sql);
  const { code, message } = await expectRefusal(db, () => expire(db, policy(link)));
  expect([code, message]).toEqual(["misdirected_reference", expect.stringContaining("public.accounts")]);
});

test("a where that picks the right type passes, and so does a misleading name that links confirms", async () => {
  const polymorphic = await createDatabase(POLYMORPHIC);
  expect((await expire(polymorphic, policy(entry("item_id", "item_type = 'Job'")))).deletedByTable).toEqual({});
  const named = await createDatabase(schema("account_id int"));
  const link = entry("account_id");
  expect((await expire(named, policy(link), { links: [link] })).deletedByTable).toEqual({ "public.steps": 1 });
});
