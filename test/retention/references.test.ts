import { expect, test } from "vitest";
import { stopClock } from "../support/clock.ts";
import { createDatabase } from "../support/database.ts";
import { expectRefusal } from "../support/twin.ts";
import { expectRunLike, expire, jobs, type Policy } from "./support.ts";

const UUID = "md5(n::text)::uuid";
const entry = { from: "steps.owner", to: "owners.id", column: "at" };

/** Owners 1 to 20 are alive, and have an old step in the first spelling. Owner 1 has one in each further spelling. */
function owners(keyType: string, key: string, type: string, [usual, ...others]: string[]) {
  const stepsOf = (owner: string | undefined, first: number, last: number, note: string) =>
    `INSERT INTO steps SELECT ${owner}, '2020-01-01', '${note}' FROM generate_series(${first}, ${last}) n;`;
  return `${jobs(9)} CREATE EXTENSION citext;
    CREATE TABLE owners (id ${keyType} PRIMARY KEY); INSERT INTO owners SELECT ${key} FROM generate_series(1, 20) n;
    CREATE TABLE steps (owner ${type}, at timestamptz, note text); CREATE INDEX ON steps (at);
    ${stepsOf(usual, 1, 20, "owned")} ${stepsOf(usual, 21, 23, "orphan")}
    ${others.map((other) => stepsOf(other, 1, 1, "misspelled")).join("")}`;
}
const UUIDS = [
  UUID,
  `upper(${UUID}::text)`,
  `'{' || ${UUID} || '}'`,
  "md5(n::text)",
  "upper(md5(n::text))",
  `' ' || ${UUID}`,
  "''",
];
const INTEGERS = ["n", "'00' || n", "' ' || n", "n || ' '", "'+' || n", "''"];

test.for<[name: string, schema: string]>([
  ["a uuid", owners("uuid", UUID, "text", [...UUIDS, "'none'"])],
  ["a uuid in citext", owners("uuid", UUID, "citext", UUIDS)],
  ["a uuid in a padded column", owners("uuid", UUID, "char(50)", UUIDS)],
  ["an integer", owners("int", "n", "varchar(30)", [...INTEGERS, "'1.0'", "'-0'", "'9999999999'", "repeat('9', 30)"])],
  ["a numeric with a scale", owners("numeric(9, 2)", "n", "text", [...INTEGERS, "'1.000'", "'1e0'"])],
  ["a date", owners("date", "date '2020-01-01' + n", "text", ["date '2020-01-01' + n", "'2020-1-2'"])],
  ["a uuid that its parent holds as text", owners("text", UUID, "text", UUIDS)],
  ["a uuid that its parent spells in capitals", owners("varchar(40)", "upper(md5(n::text))", "text", UUIDS)],
  [
    "a uuid in a text column with no index",
    `${owners("text", UUID, "text", UUIDS)} ALTER TABLE owners DROP CONSTRAINT owners_pkey`,
  ],
  ["an integer that its parent pads", owners("char(9)", "n", "text", INTEGERS)],
  ["a name that is citext in the parent", owners("citext", "'aB' || n", "text", ["'aB' || n", "'Ab' || n"])],
  ["a name that is citext in the child", owners("text", "'aB' || n", "citext", ["'aB' || n", "'Ab' || n"])],
])("no spelling of %s makes an orphan of a row whose parent lives", async ([, schema]) => {
  await expectRunLike(await createDatabase(schema), "DELETE FROM steps WHERE note = 'orphan'", { orphans: [entry] });
});

test("nor does a collation that ignores case, on either side", async ({ skip }) => {
  const probe = await createDatabase("");
  if (!(await probe.count("pg_collation", "collname = 'und-x-icu'"))) skip();
  const collation = "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);";
  for (const [keyType, type] of [
    ["text COLLATE blind", 'text COLLATE "C"'],
    ['text COLLATE "C"', "text COLLATE blind"],
  ] as const) {
    const db = await createDatabase(collation + owners(keyType, "'aB' || n", type, ["'aB' || n", "'Ab' || n"]));
    await expectRunLike(db, "DELETE FROM steps WHERE note = 'orphan'", { orphans: [entry] });
  }
});

test("each part of a composite reference must be spelled as a key, and the others are reported", async () => {
  stopClock();
  const db = await createDatabase(`${owners("uuid", UUID, "text", UUIDS)}
    CREATE TYPE region AS ENUM ('eu'); ALTER TABLE owners ADD region region DEFAULT 'eu', ADD UNIQUE (region, id);
    ALTER TABLE steps ADD region text DEFAULT 'eu';
    INSERT INTO steps SELECT id, '2020-01-01', 'misspelled', 'EU' FROM owners LIMIT 1`);
  const orphans = [{ ...entry, from: ["steps.region", "steps.owner"], to: ["owners.region", "owners.id"] }];
  const { findings } = await expectRunLike(db, "DELETE FROM steps WHERE note = 'orphan'", { orphans });
  expect(findings).toMatchObject([{ code: "malformed_reference", problem: expect.stringContaining("6 of 29") }]);
});

/** Each log holds its job's `ref`. Jobs from 10 on have expired, so a refusal that came late would show. */
const logs = (ref: string, age: string) => `${jobs(12)}
  CREATE TABLE refs AS SELECT id, ${ref} AS ref FROM jobs;
  ALTER TABLE jobs RENAME TO seed; CREATE TABLE jobs AS SELECT *, 'job-' || id AS slug FROM seed JOIN refs USING (id);
  ALTER TABLE jobs ADD PRIMARY KEY (id), ADD UNIQUE (slug), ADD UNIQUE (ref);
  CREATE TABLE logs AS SELECT ref, now() - ${age} * interval '1 day' AS at FROM refs, generate_series(1, 20) n;`;
const NO_RIVAL = "ALTER TABLE jobs DROP ref";

test.for<[name: string, schema: string, to: string, message: RegExp]>([
  ["UUIDs against an integer", logs("md5(id::text)::uuid::text", "30"), "jobs.id", /not spelled.*in public.jobs.ref/],
  ["young rows without a parent", logs("id + 1000", "n") + NO_RIVAL, "jobs.id", /12 of 12 .* too young/],
  ["old rows that another key fits", logs("id + 1000", "30"), "jobs.id", /found in public.jobs.ref/],
  ["old rows of another form", logs("md5(id::text)", "30") + NO_RIVAL, "jobs.slug", /not in public.jobs.slug/],
])("the wrong column is refused before any row goes: %s", async ([, schema, to, message]) => {
  const db = await createDatabase(schema);
  const error = await expectRefusal(db, () => expire(db, { orphans: [{ from: "logs.ref", to, column: "at" }] }));
  expect(error).toMatchObject({ code: "implausible_reference", message: expect.stringMatching(message) });
});

const LOGS: Policy = { orphans: [{ from: "logs.ref", to: "jobs.ref", column: "at" }] };

test("a table in which every row is an old orphan is swept", async () => {
  const db = await createDatabase(`${logs("id + 1000", "30")} UPDATE logs SET ref = ref + 1000`);
  await expectRunLike(db, "DELETE FROM jobs WHERE id >= 10; DELETE FROM logs", LOGS);
});

test("one deleted parent with most of the young rows does not refuse the sweep", async () => {
  const db = await createDatabase(
    `${logs("id + 1000", "1")} INSERT INTO logs SELECT 7, now() FROM generate_series(1, 900)`,
  );
  await expectRunLike(db, "DELETE FROM jobs WHERE id >= 10", LOGS);
});

test("a key whose text has no one spelling is a configuration error", async () => {
  const db = await createDatabase(owners("inet", "inet '10.0.0.0' + n", "text", ["inet '10.0.0.0' + n"]));
  expect((await expectRefusal(db, () => expire(db, { orphans: [entry] }), "usage")).message).toContain("key's type");
});
