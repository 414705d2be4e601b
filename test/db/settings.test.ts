import { expect, test } from "vitest";
import { createPool } from "../../src/db/pool.ts";
import { drainSlice } from "../../src/drain/drain.ts";
import { drain } from "../../src/index.ts";
import { expire } from "../retention/support.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase, type TestDatabase } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  engineOn,
  expectLikeSql,
  PROJECT,
  PROJECTS,
  trigger,
} from "../support/twin.ts";

const ODD = {
  datestyle: "SQL,DMY",
  // The abbreviation of this zone is read as Israel's.
  timezone: "Asia/Kolkata",
  extra_float_digits: -13,
  intervalstyle: "sql_standard",
  bytea_output: "escape",
  array_nulls: "off",
  standard_conforming_strings: "off",
  quote_all_identifiers: "on",
  transform_null_equals: "on",
  exit_on_error: "on",
  enable_tidscan: "off",
};
const OTHER = { datestyle: "Postgres,MDY", timezone: "America/Havana", intervalstyle: "iso_8601" };

const optionsOf = (settings: object) =>
  Object.entries(settings)
    .map(([name, value]) => `-c ${name}=${value}`)
    .join(" ");
const session = (db: TestDatabase, settings: object = ODD) => ({ pool: db.openPool({ options: optionsOf(settings) }) });
const urlWith = (db: TestDatabase, settings: object = ODD) =>
  `${db.url}?options=${encodeURIComponent(optionsOf(settings))}`;

/** By type, key number `n`. Misread, each is the key of another row or of none. */
const KEYS = {
  date: "date '2024-01-01' + n",
  timestamptz: "timestamptz '2024-01-01 00:00Z' + n * interval '210 minutes'",
  float8: "1 + n / 1e9::float8",
  interval: "make_interval(days => -1, hours => n - 3)",
  bytea: "int4send(n + 88)",
  daterange: "daterange('2024-01-02', date '2024-01-03' + n)",
  "float8[]": "ARRAY[1 + n / 1e9::float8, NULL]",
  text: "CASE n WHEN 40 THEN 'NULL' ELSE E'\\\\' || n END",
};

/** Project 1 has issues 1 to 30, of which two are heavy. Issue 7 has no code. */
const tree = (type: string) => `${PROJECTS}
  CREATE TABLE issues (id ${type} PRIMARY KEY, code ${type} UNIQUE, project_id int REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE notes (id serial PRIMARY KEY, issue_id ${type} REFERENCES issues ON DELETE CASCADE);
  CREATE TABLE pins (code ${type} REFERENCES issues (code) ON DELETE CASCADE);
  CREATE INDEX ON issues (project_id); CREATE INDEX ON notes (issue_id); CREATE INDEX ON pins (code);
  INSERT INTO issues SELECT ${KEYS[type]}, CASE WHEN n <> 7 THEN ${KEYS[type]} END, 1 + (n > 30)::int FROM generate_series(1, 50) n;
  INSERT INTO notes (issue_id) SELECT ${KEYS[type]} FROM generate_series(1, 50) n, generate_series(1, CASE WHEN n IN (2, 3) THEN 50 ELSE 1 END);
  INSERT INTO pins SELECT code FROM issues WHERE code IS NOT NULL;`;

test.for(Object.keys(KEYS))(
  "a key of type %s travels exactly, also between sessions with other settings",
  async (type) => {
    const db = await createDatabase(tree(type));
    const copy = await db.twin();
    await expectLikeSql(copy, DELETE_PROJECT, () => drainAll(session(copy), { fastCascade: true }));

    const engines = [ODD, OTHER].map((settings) => engineOn(session(db, settings), { budget: { rows: 10 } }));
    let result = await drainSlice(engines[0], PROJECT, {});
    for (let slice = 1; result.status !== "completed" && slice < 100; slice++)
      result = await drainSlice(engines[slice % 2], PROJECT, { state: JSON.parse(JSON.stringify(result.state)) });
    expect(await db.contents()).toEqual(await copy.contents());
  },
);

test("a guard, a trigger and a hook see the session's own settings, and a hook's rows are exact", async () => {
  const SEEN = "concat_ws(' ', date '2024-02-01', 1 / 3::float8, 'a\\\\b', current_setting('search_path'))";
  const db = await createDatabase(`${tree("date")} CREATE TABLE seen (text text);
    ${trigger("log", "AFTER DELETE ON pins", `INSERT INTO seen SELECT ${SEEN}; RETURN NULL`)}`);
  const pool = createPool(3, urlWith(db));
  afterTest(() => pool.end());
  const keys: unknown[] = [];
  const beforeDelete = async (rows, tx) => {
    keys.push(...rows.map(({ id }) => id));
    await tx.query(`INSERT INTO seen SELECT ${SEEN}`);
  };
  await drain(pool, PROJECT, {
    batchSize: 40,
    allowTriggers: ["pins.log"],
    parents: { projects: { where: "date '2024-02-01'::text = '01/02/2024'" } },
    hooks: { issues: { columns: ["id"], beforeDelete } },
  });
  expect(await db.query("SELECT DISTINCT text FROM seen")).toEqual([{ text: '01/02/2024 0.33 a\\b "$user", public' }]);
  expect(keys).toContain("2024-01-02");
});

test("a policy's condition matches the rows that it does in psql", async () => {
  const db =
    await createDatabase(`CREATE TABLE jobs (id float8 PRIMARY KEY, day date, ended timestamptz); CREATE INDEX ON jobs (ended);
    INSERT INTO jobs SELECT 1 + n / 1e9::float8, date '2024-01-01' + n, '2020-01-01'::timestamptz + n * interval '1 hour' FROM generate_series(1, 200) n`);
  const where = "day::text LIKE '0%' AND id::text = '1'";
  await expectLikeSql(db, "DELETE FROM jobs WHERE extract(day FROM day) < 10", () => expire(session(db), { where }));
});

test("a link from text, and a search for orphans, spell a date in one way", async () => {
  const db = await createDatabase(
    `${tree("date")} CREATE TABLE jobs AS SELECT id::text AS day, timestamptz '2020-01-01' AS ended FROM issues; CREATE INDEX ON jobs (day)`,
  );
  const link = { from: "jobs.day", to: "issues.id" };
  const sql = `DELETE FROM jobs WHERE day <= '2024-01-31'; ${DELETE_PROJECT}`;
  await expectLikeSql(db, sql, () => drainAll(session(db), { links: [link] }));
  await db.query("INSERT INTO jobs VALUES ('1999-01-02', '2020-01-01')");
  await expire(session(db), { where: "false", orphans: [{ ...link, column: "ended" }] });
  expect(await db.count("jobs")).toBe(20);
});

test("a worker archives exactly under such settings, and a session with others restores it", async () => {
  const columns = Object.keys(KEYS).map((type, i) => `${KEYS[type]} AS value_${i}`);
  const db = await createMigratedDatabase(`${PROJECTS} ${below("projects", "issues", 30)}
    CREATE TABLE plain AS SELECT n AS issue_id, ${columns.slice(0, 3)} FROM generate_series(1, 60) n;
    CREATE TABLE mixed AS SELECT n AS issue_id, ${columns} FROM generate_series(1, 60) n;
    CREATE TABLE leaves AS SELECT 1 AS project_id, ${columns.slice(0, 3)} FROM generate_series(1, 60) n;
    ALTER TABLE plain ADD FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE;
    ALTER TABLE mixed ADD FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE;
    ALTER TABLE leaves ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE;
    SELECT pgdrain.enqueue('projects', '1')`);
  const before = await db.contents();
  const config = { batchSize: 20, parents: { projects: { archive: "1 day" } } };
  expect(await runCommand(["worker", "--once"], { url: urlWith(db), config })).toMatchObject({ code: 0 });
  expect(await db.count("leaves")).toBe(0);
  expect(await runCommand(["restore", "1", "--yes"], { url: urlWith(db, { ...ODD, ...OTHER }), config })).toMatchObject(
    { code: 0 },
  );
  expect(await db.contents()).toEqual(before);
});
