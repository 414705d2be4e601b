import { expect, test } from "vitest";
import { drain, type ParentKey } from "../../src/index.ts";
import { createDatabase } from "../support/database.ts";
import {
  below,
  type Case,
  DELETE_PROJECT,
  drainAll,
  expectLikeSql,
  expectRefusal,
  PROJECTS,
  testCases,
} from "../support/twin.ts";

const TYPES = `
  CREATE DOMAIN code AS varchar(8) CHECK (VALUE <> '');
  CREATE TYPE mood AS ENUM ('it''s', 'ok');
  CREATE TYPE pair AS (a int, b text);`;

/** The type of the key, the value to drain, a near miss that must stay, and the type that points at it. */
const KEYS: [type: string, doomed: string, spared: string, childType?: string][] = [
  ["bigint", "9007199254740993", "9007199254740992"],
  ["uuid", "00000000-0000-4000-8000-00000000000a", "00000000-0000-4000-8000-00000000000b"],
  ["bytea", "\\x005c27", "\\x005c"],
  ["numeric(30, 20)", "0.10000000000000000001", "0.1"],
  ["float8", "0.30000000000000004", "0.3"],
  ["timestamptz", "2020-01-01 00:00:00.000001+00", "2020-01-01 00:00:00+00"],
  ["timestamp", "2020-03-29 02:30:00.123456", "2020-03-29 02:30:00.123"],
  ["text", `a'"\\{,} $1 é`, "NULL"],
  ["text", "", " "],
  ["char(5)", "ab", "a"],
  ["bit(3)", "101", "100"],
  ["code", "abcdefgh", "abcdefg"],
  ["mood", "it's", "ok"],
  ["int[]", "{1,2}", "{1}"],
  ["pair", '(1,"a b")', "(1,)"],
  ["jsonb", '{"a": 1}', '"a"'],
  ["bigint", "1", "2", "smallint"],
  ["numeric", "1.0", "2", "int"],
  ["timestamptz", "2020-01-01", "2020-01-02", "date"],
  ["char(5)", "ab", "a", "text"],
  ["text", "ab", "a", "char(5)"],
  ['text COLLATE "C"', "a", "A", 'varchar COLLATE "POSIX"'],
];

/** Three levels with one type of key, so that the value also names a heavy row in the saved state. */
function keyed(i: number, [type, doomed, spared, childType = type]: (typeof KEYS)[number]) {
  const values = `(VALUES ($v$${doomed}$v$::${type}), ($v$${spared}$v$)) v (id)`;
  return `
    CREATE TABLE top_${i} (id ${type} PRIMARY KEY);
    CREATE TABLE middle_${i} (id ${type} PRIMARY KEY, up ${childType} REFERENCES top_${i} ON DELETE CASCADE);
    CREATE TABLE bottom_${i} (up ${childType} REFERENCES middle_${i} ON DELETE CASCADE);
    INSERT INTO top_${i} SELECT id FROM ${values};
    INSERT INTO middle_${i} SELECT id, id FROM top_${i};
    INSERT INTO bottom_${i} SELECT id FROM top_${i}, generate_series(1, 25);`;
}

// A hook takes the rows by another way: by their keys, not through the server's cascade.
test.for([false, true])("every type of key (with hooks: %s)", async (isHooked) => {
  const db = await createDatabase(TYPES + KEYS.map((key, i) => keyed(i, key)).join(""));
  for (const [i, [type, key, , childType]] of KEYS.entries()) {
    const hooks = isHooked ? { [`middle_${i}`]: { beforeDelete() {} } } : {};
    const outcome = await drainAll(db, { hooks }, { table: `top_${i}`, key }).catch(String);
    const deletedByTable = { [`public.top_${i}`]: 1, [`public.middle_${i}`]: 1, [`public.bottom_${i}`]: 25 };
    expect.soft(outcome, `${type} ← ${childType ?? type}`).toMatchObject({ deletedByTable });
    expect.soft(await db.count(`top_${i}`, `id <> $v$${key}$v$::${type}`)).toBe(1);
    expect.soft(await db.count(`bottom_${i}`)).toBe(25);
  }
});

test("citext keys match in any case, with the extension outside the search path", async ({ skip }) => {
  const db = await createDatabase();
  if ((await db.count("pg_available_extensions", "name = 'citext'")) === 0) skip();
  await db.query(`
    CREATE SCHEMA extras; CREATE EXTENSION citext SCHEMA extras;
    CREATE TABLE users (name extras.citext PRIMARY KEY);
    CREATE TABLE posts (author extras.citext REFERENCES users ON DELETE CASCADE);
    INSERT INTO users VALUES ('Ann'), ('Bob');
    INSERT INTO posts SELECT unnest('{ANN,ann,bob}'::text[]) FROM generate_series(1, 25)`);
  await expectLikeSql(db, "DELETE FROM users WHERE name = 'Ann'", () =>
    drainAll(db, {}, { table: "users", key: "Ann" }),
  );
});

const BOARDS: Case = {
  schema: `
    CREATE TABLE boards (tenant text, id int, PRIMARY KEY (tenant, id));
    CREATE TABLE cards (id serial PRIMARY KEY, board int, tenant text,
      FOREIGN KEY (board, tenant) REFERENCES boards (id, tenant) ON DELETE CASCADE);
    INSERT INTO boards VALUES ('a', 1), ('a', 2), ('b', 1);
    INSERT INTO cards (board, tenant) SELECT id, tenant FROM boards, generate_series(1, 45);
    INSERT INTO cards (board, tenant) VALUES (1, NULL), (NULL, 'a')`,
  parent: { table: "boards", key: { id: 1, tenant: "a" } },
  sql: "DELETE FROM boards WHERE (tenant, id) = ('a', 1)",
};
const ISSUES = PROJECTS + below("projects", "issues", 50);

testCases({
  "a composite key in another order, and half of it NULL": BOARDS,
  "a key to a unique column that can be NULL, in a table without a primary key": {
    schema: `${PROJECTS}
      CREATE TABLE issues (slug text UNIQUE, project_id int REFERENCES projects ON DELETE CASCADE);
      CREATE TABLE notes (slug text REFERENCES issues (slug) ON DELETE CASCADE);
      INSERT INTO issues VALUES ('a', 1), (NULL, 1), (NULL, 1), ('b', 1), ('c', 2), (NULL, 2);
      INSERT INTO notes SELECT slug FROM issues, generate_series(1, 30)`,
  },
  "a key to a unique column of the parent": {
    schema: `${PROJECTS} ALTER TABLE projects ADD number int UNIQUE; UPDATE projects SET number = 3 - id;
      CREATE TABLE issues (project int REFERENCES projects (number) ON DELETE CASCADE, n int);
      INSERT INTO issues SELECT n % 2 + 1, n FROM generate_series(1, 100) n`,
  },
  "identical rows without a key or an index": {
    schema: `${PROJECTS} CREATE TABLE hits (project_id int REFERENCES projects ON DELETE CASCADE);
      INSERT INTO hits SELECT n % 2 + 1 FROM generate_series(1, 200) n`,
  },
  "names that need quotes": {
    schema: `CREATE SCHEMA "My App";
      CREATE TABLE "My App"."Org.s" ("I'd" int PRIMARY KEY);
      CREATE TABLE "My App"."a""b $1" ("select" int PRIMARY KEY, "?" int REFERENCES "My App"."Org.s" ON DELETE CASCADE);
      CREATE TABLE "Org.s" ("%s\\" int REFERENCES "My App"."a""b $1" ON DELETE CASCADE,
                            "__proto__" int REFERENCES "My App"."Org.s" ON DELETE SET NULL);
      INSERT INTO "My App"."Org.s" VALUES (1), (2);
      INSERT INTO "My App"."a""b $1" VALUES (1, 1), (2, 2);
      INSERT INTO "Org.s" SELECT n % 2 + 1, 1 FROM generate_series(1, 90) n`,
    parent: { table: '"My App"."Org.s"', key: 1 },
    sql: `DELETE FROM "My App"."Org.s" WHERE "I'd" = 1`,
  },
  "names that the drain's own queries use": {
    schema: `${PROJECTS}
      CREATE TABLE wanted (v0 int PRIMARY KEY, depth int REFERENCES projects ON DELETE CASCADE);
      CREATE TABLE found (found int PRIMARY KEY, oid int REFERENCES wanted, parent int REFERENCES found ON DELETE CASCADE);
      INSERT INTO wanted VALUES (1, 1), (2, 2);
      INSERT INTO found SELECT n, n / 60 + 1, CASE WHEN n % 60 > 1 THEN n - 1 END FROM generate_series(1, 80) n`,
    options: { follow: ["found.oid"] },
    sql: "DELETE FROM found WHERE oid = 1; DELETE FROM projects WHERE id = 1",
  },
  "a NOT VALID key still cascades": {
    schema: `${ISSUES} ${below("issues", "notes", 2, null)} INSERT INTO notes VALUES (0, 999);
      ALTER TABLE notes ADD FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE NOT VALID`,
  },
  "a key whose triggers are disabled does not": {
    schema: `${ISSUES} ${below("issues", "notes", 30)} ALTER TABLE issues DISABLE TRIGGER ALL`,
  },
  "nor does a NOT ENFORCED key": {
    schema: ISSUES + below("projects", "notes", 30, "CASCADE NOT ENFORCED"),
    since: 18,
  },
});

test("a bad table or key is named, and nothing goes", async () => {
  const db = await createDatabase(`${ISSUES} ${BOARDS.schema};
    CREATE VIEW summary AS SELECT * FROM projects; CREATE TABLE keyless (n int);
    CREATE TABLE codes (id varchar(3) PRIMARY KEY); INSERT INTO codes VALUES ('abc');
    CREATE TABLE prices (id numeric(3, 1) PRIMARY KEY); INSERT INTO prices VALUES (1.2)`);
  const cases: [table: string, key: unknown, kind: string, message: RegExp][] = [
    ["project", 1, "usage", /Did you mean .*projects/],
    ["summary", 1, "usage", /view/],
    ["keyless", 1, "usage", /no key/],
    ["projects; DROP TABLE issues", 1, "usage", /name/],
    ["projects", "1 OR true", "usage", /Not a key/],
    ["projects", "99999999999", "usage", /out of range/],
    ["projects", 2 ** 53, "usage", /safe integer/],
    ["projects", 1.5, "usage", /safe integer/],
    ["projects", undefined, "usage", /not a key/],
    ["projects", null, "usage", /not a key/],
    ["projects", [1], "usage", /not a key/],
    ["projects", {}, "usage", /id=/],
    ["boards", "a", "usage", /tenant=… id=…/],
    ["boards", { tenant: "a", id: 1, extra: 1 }, "usage", /tenant=… id=…/],
    ["projects", 3, "refused", /no such row/],
    // A cast to the column's full type would cut or round these into the key of another row.
    ["codes", "abcd", "refused", /no such row/],
    ["prices", "1.24", "refused", /no such row/],
  ];
  for (const [table, key, kind, message] of cases) {
    const error = await expectRefusal(db, () => drain(db.pool, { table, key: key as ParentKey }), kind);
    expect.soft(error.message).toMatch(message);
  }
});

test.for(["-c datestyle=SQL,DMY -c timezone=Asia/Kolkata", "-c extra_float_digits=0"])(
  "keys survive a session that prints them ambiguously (%s)",
  async (options) => {
    const db = await createDatabase(`${PROJECTS}
      CREATE TABLE samples (at timestamptz, x float8, project_id int REFERENCES projects ON DELETE CASCADE, PRIMARY KEY (at, x));
      CREATE TABLE readings (at timestamptz, x float8, FOREIGN KEY (at, x) REFERENCES samples ON DELETE CASCADE);
      INSERT INTO samples VALUES ('2020-01-01', 0.30000000000000004, 1), ('2020-01-01', 0.3, 2);
      INSERT INTO readings SELECT at, x FROM samples, generate_series(1, 30)`);
    const pool = db.openPool({ options });
    await expectLikeSql(db, DELETE_PROJECT, () => drainAll({ pool }));
  },
);

const lookalikes = (type: string, index: string) => `${PROJECTS}
  CREATE TABLE tags (name ${type} NOT NULL, project_id int REFERENCES projects);
  CREATE UNIQUE INDEX ON tags (name ${index});
  INSERT INTO tags SELECT unnest(ARRAY['a' || n, 'A' || n]), unnest('{1,2}'::int[]) FROM generate_series(1, 30) n;`;
const FOLLOWING_TAGS = {
  options: { follow: ["tags.project_id"] },
  sql: `DELETE FROM tags WHERE project_id = 1; ${DELETE_PROJECT}`,
};
const heavyIssues = (column: string, type: string) => `${PROJECTS}
  CREATE TABLE issues (${column} ${type} PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE notes (issue ${type} REFERENCES issues ON DELETE CASCADE);
  INSERT INTO issues VALUES ('a', 1), ('b', 2);
  INSERT INTO notes SELECT ${column} FROM issues, generate_series(1, 100);`;

testCases({
  "a unique index whose operators are stricter than its column's": {
    schema: `CREATE EXTENSION citext; ${lookalikes("citext", "text_pattern_ops")}`,
    ...FOLLOWING_TAGS,
  },
  "a unique index whose collation is stricter than its column's": {
    needsIcu: true,
    schema: `CREATE COLLATION any_case (provider = icu, locale = '@colStrength=secondary', deterministic = false);
      ${lookalikes("text COLLATE any_case", 'COLLATE "C"')}`,
    ...FOLLOWING_TAGS,
  },
  "a key whose operator is outside the search path": {
    schema: `CREATE SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext; ${heavyIssues("path", "ext.ltree")}`,
    options: { hooks: { issues: { beforeDelete() {} } } },
  },
  "a key column called __proto__": { schema: heavyIssues("__proto__", "text") },
});
