import { expect, test } from "vitest";
import { checkRestore } from "../../src/archive/check.ts";
import { restore } from "../../src/archive/restore.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { drain, getDrain } from "../../src/index.ts";
import { createMigratedDatabase, until } from "../support/database.ts";
import { openRelay } from "../support/relay.ts";
import { recordingPool } from "../support/statements.ts";
import { ARCHIVED, contents, DRAIN, drained, HAS_ICU, IS_18, SCHEMA, skipUnless, trigger, undo } from "./support.ts";

test("a restore's record ends as any other does, and a later try takes it up", async () => {
  const { db } = await drained();
  const record = async () => (await getDrain(db.pool, 1)).archive?.restore;
  const ended = { finishedAt: expect.any(String), waiting: null };
  await expect(undo(db, { signal: AbortSignal.abort() })).rejects.toMatchObject({ code: "interrupted" });
  expect(await record()).toMatchObject({ ...ended, status: "cancelled", error: { code: "interrupted" } });
  await db.query("INSERT INTO projects VALUES (1, 'z')");
  await expect(undo(db)).rejects.toMatchObject({ code: "key_taken" });
  expect(await record()).toMatchObject({ ...ended, status: "failed", error: { code: "key_taken" } });
  await db.query("DELETE FROM projects WHERE id = 1");
  await undo(db);
  expect(await record()).toMatchObject({ ...ended, status: "completed", error: null });
  // As 0.2 left it.
  await db.query("UPDATE pgdrain.archives SET restore = restore - 'status' - 'finishedAt', alive_until = NULL");
  expect(await record()).toMatchObject({ ...ended, status: "completed", error: null });
});

test("a reference that the application has changed stays, and a new column takes its default", async () => {
  const { db } = await drained();
  await db.query("UPDATE pins SET a = 3 WHERE id IN (1, 2); ALTER TABLE issues ADD state text NOT NULL DEFAULT 'open'");
  expect((await undo(db)).skippedByTable).toEqual({ "public.pins": 2 });
  expect(await db.query("SELECT a, b FROM pins ORDER BY id")).toEqual([
    { a: 3, b: 1 },
    { a: 3, b: 3 },
    { a: 3, b: 1 },
  ]);
  expect(await db.count("issues", "state = 'open'")).toBe(40);
});

const CODES = (type: string, own: string, values: string, childType = type) => `
  CREATE TABLE codes (code ${type} PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE uses (code ${childType} REFERENCES codes ON DELETE CASCADE, project_id int REFERENCES projects ON DELETE CASCADE);
  INSERT INTO codes VALUES ${own}; INSERT INTO uses VALUES ${values};`;
const RATES = `CREATE EXTENSION btree_gist;
  CREATE TABLE rates (id int, during int4range, project_id int REFERENCES projects ON DELETE CASCADE, PRIMARY KEY (id, during WITHOUT OVERLAPS));
  CREATE TABLE bills (id int, during int4range, project_id int REFERENCES projects ON DELETE CASCADE,
    FOREIGN KEY (id, PERIOD during) REFERENCES rates);
  INSERT INTO rates VALUES (1, '[0,5)', 1), (1, '[5,9)', 2), (2, '[0,9)', 1);
  INSERT INTO bills VALUES (1, '[2,7)', 1), (2, '[1,2)', 1), (NULL, '[1,2)', 1);`;
const TASKS = (test: string) => `
  CREATE FUNCTION is_named(int) RETURNS bool STABLE RETURN EXISTS (SELECT FROM projects WHERE id = $1 AND name <> '');
  CREATE DOMAIN named AS int CHECK (is_named(VALUE));
  CREATE TABLE a_tasks (id int PRIMARY KEY, project_id ${test} REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE a_steps (task_id int REFERENCES a_tasks ON DELETE CASCADE);
  INSERT INTO a_tasks VALUES (1, 1); INSERT INTO a_steps VALUES (1);`;

test.for([
  [
    "a collation that ignores case",
    HAS_ICU,
    `CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    ${CODES("text COLLATE ci", "('Ab', 1), ('Cd', 2)", "('AB', 1), ('CD', 1)")}`,
  ],
  ["padding", "true", CODES("char(5)", "('a', 1), ('b', 2)", "('a  ', 1), ('b ', 1)", "varchar(5)")],
  ["a period that several rows cover", IS_18, RATES],
  [
    "a foreign key that is not enforced",
    IS_18,
    "ALTER TABLE issues ADD author int DEFAULT 9 REFERENCES users NOT ENFORCED;",
  ],
  ["a CHECK that reads the parent", "true", TASKS("int CHECK (is_named(project_id))")],
  ["a domain that reads the parent", "true", TASKS("named")],
] as const)("a restore accepts what the server does: %s", async ([, condition, more], { skip }) => {
  await skipUnless(condition, skip);
  for (const batchSize of [8, 1_000]) {
    const { db, before } = await drained(more, { batchSize });
    await undo(db);
    expect(await contents(db)).toEqual(before);
  }
});

test("a restore refuses a period of which a part has gone", async ({ skip }) => {
  await skipUnless(IS_18, skip);
  const { db } = await drained(RATES, { batchSize: 1_000 });
  await db.query("UPDATE rates SET during = '[6,9)'");
  await expect(undo(db)).rejects.toMatchObject({ kind: "refused", code: "parent_gone" });
});

test("a column that was added to both ends of a foreign key takes its defaults", async () => {
  const { db } = await drained();
  await db.query(`ALTER TABLE projects ADD tenant int DEFAULT 1, ADD UNIQUE (tenant, id);
    ALTER TABLE issues ADD tenant int DEFAULT 1, ADD FOREIGN KEY (tenant, project_id) REFERENCES projects (tenant, id)`);
  await undo(db);
  expect(await db.count("issues", "tenant = 1")).toBe(40);
});

test("a restore whose rehearsal another one overtakes is not refused for that one's rows", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  await drain(db.pool, { table: "projects", key: 1 }, { ...ARCHIVED, batchSize: 1_000 });
  const engine = new Engine(db.pool, parseConfig({}));
  const plan = await checkRestore(engine, [DRAIN]);
  const other = await db.connect();
  // The other restore commits from within the server, the moment that the rehearsal waits for its row.
  await other.query(`BEGIN; INSERT INTO projects VALUES (1, 'a', 1);
    UPDATE pgdrain.archives SET status = 'restoring'; DELETE FROM pgdrain.archive_rows WHERE shape ->> 'label' = 'public.projects'`);
  const committed = other.query(`DO $$ BEGIN
      WHILE NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = pg_current_xact_id()::xid AND NOT granted)
      LOOP PERFORM pg_sleep(0.001); END LOOP;
    END $$; COMMIT`);
  await restore(engine, plan);
  await committed;
  expect(await contents(db)).toEqual(before);
});

const partitioned = (projects: string) => `
  DROP TABLE issues; CREATE TABLE issues (id int, project_id int, title text) PARTITION BY LIST (project_id);
  CREATE TABLE part PARTITION OF issues FOR VALUES IN (${projects})`;

test.for([
  ["key_taken", "INSERT INTO issues VALUES (2, 2)"],
  ["key_taken", "INSERT INTO projects VALUES (9, 'A')"],
  [
    "key_taken",
    "ALTER TABLE projects ADD EXCLUDE USING btree (owner WITH =); UPDATE projects SET owner = 1 WHERE id = 2",
  ],
  ["key_taken", "ALTER TABLE projects ADD UNIQUE (owner) DEFERRABLE; UPDATE projects SET owner = 1 WHERE id = 2"],
  ["key_taken", "CREATE UNIQUE INDEX ON pins (coalesce(a, -id)); INSERT INTO pins VALUES (-1)"],
  ["key_taken", `${partitioned("1, 2")}; CREATE UNIQUE INDEX ON part (id); INSERT INTO issues VALUES (2, 2)`],
  ["check_fails", `${partitioned("1, 2")}; ALTER TABLE part ADD CHECK (id > 2)`],
  ["parent_gone", `${partitioned("1, 2")}; ALTER TABLE part ADD FOREIGN KEY (id) REFERENCES users`],
  ["partition_gone", partitioned("2")],
  ["parent_gone", "DELETE FROM users"],
  ["parent_gone", "DELETE FROM issues; ALTER TABLE issues ADD author int DEFAULT 7 REFERENCES users"],
  ["parent_gone", "DELETE FROM issues; ALTER TABLE issues ADD n int GENERATED ALWAYS AS (id) STORED REFERENCES users"],
  ["parent_gone", "DELETE FROM users; ALTER TABLE projects ADD position serial"],
  ["key_taken", "DELETE FROM issues WHERE id > 1; ALTER TABLE issues ADD n int DEFAULT 1 UNIQUE DEFERRABLE"],
  [
    "check_fails",
    "CREATE FUNCTION big(int) RETURNS bool IMMUTABLE RETURN $1 > 1; ALTER TABLE issues ADD CHECK (big(project_id))",
  ],
  ["table_gone", "DROP TABLE issues"],
  ["column_gone", "ALTER TABLE issues DROP title"],
  ["column_added", "DELETE FROM issues; ALTER TABLE issues ADD state text NOT NULL"],
  ["type_changed", "ALTER TABLE issues ALTER title TYPE int USING 0"],
  ["check_fails", "ALTER TABLE issues ADD CHECK (project_id > 1)"],
  ["insert_trigger", trigger("AFTER INSERT", "issues", "RETURN NULL")],
  [
    "deleted_again",
    `INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by) VALUES ('public.projects', '{"id": "1"}', '')`,
  ],
])("a restore refuses with %s, and changes nothing", async ([code, change]) => {
  const { db } = await drained();
  await db.query(change);
  const before = await contents(db);
  const error = await undo(db).catch((cause) => cause);
  expect(error).toMatchObject({ kind: "refused", code });
  expect(error.message).not.toContain("secret");
  expect(await contents(db)).toEqual(before);
});

test("a restore refuses a NULL that a key with NULLS NOT DISTINCT has given away", async ({ skip }) => {
  const { db } = await drained("UPDATE projects SET name = NULL WHERE id = 1;");
  if (Number((await db.query("SHOW server_version_num"))[0]?.server_version_num) < 150000) skip();
  await db.query(
    "UPDATE projects SET name = NULL WHERE id = 2; ALTER TABLE projects ADD UNIQUE NULLS NOT DISTINCT (name)",
  );
  await expect(undo(db)).rejects.toMatchObject({ kind: "refused", code: "key_taken" });
});

test("a trigger that needs a row's parent does not make its rehearsal refuse", async () => {
  const { db, before } = await drained();
  await db.query(
    trigger(
      "BEFORE INSERT",
      "issues",
      "PERFORM FROM projects WHERE id = NEW.project_id; ASSERT FOUND OR NEW.id <> 2; RETURN NEW",
    ),
  );
  await undo(db, { allowTriggers: ["issues.act"] });
  expect(await contents(db)).toEqual(before);
});

test.for(["P0001", "23514", "XY123"])("a trigger's error %s shows no archived value", async (state) => {
  const { db } = await drained(
    trigger("AFTER INSERT", "issues", `RAISE 'bad %', NEW.title USING ERRCODE = '${state}'`),
  );
  const error = await undo(db, { allowTriggers: ["issues.act"] }).catch((cause) => cause);
  expect(error).toMatchObject({ code: "restore_rejected", message: expect.stringContaining(state) });
  expect(error.message).not.toContain("secret");
});

test("what a trigger changes elsewhere is counted, and an accepted INSERT trigger fires", async () => {
  const config = { allowTriggers: ["issues.act"] };
  const count = trigger(
    "AFTER INSERT OR DELETE",
    "issues",
    "UPDATE totals SET n = n + CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END; RETURN NULL",
  );
  const { db, before } = await drained(`CREATE TABLE totals AS SELECT 40 AS n; ${count}`, config);
  expect((await undo(db, config)).unarchivedByTable).toEqual({ "public.totals": 20 });
  expect(await contents(db)).toEqual(before);
});

test.for([
  [8, "TRIGGER"],
  [1_000, "TRIGGER"],
  [1_000, "CONSTRAINT TRIGGER"],
] as const)("a counter on a restored row is as it was (batches of %i, %s)", async ([batchSize, kind]) => {
  const config = { allowTriggers: ["issues.act"], batchSize };
  const counter = `ALTER TABLE projects ADD issues int; UPDATE projects SET issues = 20;
    CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      UPDATE projects SET issues = issues + CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END
      WHERE id = coalesce(NEW.project_id, OLD.project_id);
      RETURN NULL;
    END $$;
    CREATE ${kind} act AFTER INSERT OR DELETE ON issues ${kind === "TRIGGER" ? "" : "INITIALLY DEFERRED"}
      FOR EACH ROW EXECUTE FUNCTION act();`;
  const { db, before } = await drained(counter, config);
  await undo(db, config);
  expect(await contents(db)).toEqual(before);
});

test("a COMMIT whose answer is lost counts once", async () => {
  const { db, before } = await drained();
  const relay = await openRelay(db);
  const engine = new Engine(relay.pool, parseConfig({}));
  let batches = 0;
  const beforeCommit = () => void (++batches === 2 && Object.assign(relay, { cutAtAnswer: "COMMIT\0" }));
  const result = await restore(engine, await checkRestore(engine, [DRAIN]), { beforeCommit });
  expect(relay.cutAtAnswer).toBeUndefined();
  expect(result.insertedByTable).toEqual({ "public.projects": 1, "public.issues": 20 });
  expect(result.updatedByTable["public.visits"]).toBe(3);
  expect(await contents(db)).toEqual(before);
});

test("a column that changes during a restore stops it before a value is misread", async () => {
  const { db } = await drained();
  const engine = new Engine(db.pool, parseConfig({}));
  const plan = await checkRestore(engine, [DRAIN]);
  await db.query("ALTER TABLE issues ALTER id TYPE numeric USING id / 100.0");
  await expect(restore(engine, plan)).rejects.toMatchObject({ code: "restore_rejected" });
  expect(await db.count("issues")).toBe(20);
});

test.for<[string, object]>([
  ["follow", { follow: ["gone.project_id"] }],
  ["protect", { protect: ["gone.project_id"] }],
  ["allowTriggers", { allowTriggers: ["gone.act", "old.issues.act", "tenant_*.gone.act", "*"] }],
  ["detach", { detach: ["gone.project_id"] }],
  ["follow, beside a link", { follow: ["gone.project_id"], links: [{ from: "notes.project", to: "projects.id" }] }],
  [
    "a hold, beside a link",
    { protect: [{ table: "gone", where: "held" }], links: [{ from: "notes.project", to: "projects.id" }] },
  ],
])("an entry of %s for a table that has gone does not stop a restore", async ([, rules]) => {
  const { db, before } = await drained("CREATE TABLE notes (project int);");
  expect((await undo(db, rules)).status).toBe("restored");
  expect(await contents(db)).toEqual(before);
});

test("a check reads the archived rows before it locks the archive, in a transaction for each statement", async () => {
  const { db } = await drained();
  const { pool, sent } = recordingPool(db);
  await checkRestore(new Engine(pool, parseConfig({})), [DRAIN]);
  const transactions = sent.join("\n").split("BEGIN ISOLATION");
  const reading = transactions.filter((text) => text.includes("pgdrain_values"));
  expect(reading.length).toBeGreaterThan(3);
  for (const text of reading) expect(text.match(/SELECT WHERE EXISTS|FOR UPDATE/g)).toEqual(["SELECT WHERE EXISTS"]);
});

test("a check reads the rows again if they were stored anew before it had its lock", async () => {
  const { db } = await drained();
  await db.query(`DELETE FROM users;
    CREATE TABLE pgdrain.moved AS SELECT * FROM pgdrain.archive_rows WHERE shape ->> 'label' = 'public.projects';
    DELETE FROM pgdrain.archive_rows WHERE id IN (SELECT id FROM pgdrain.moved)`);
  const other = await db.hold(`UPDATE pgdrain.archives SET status = status;
    INSERT INTO pgdrain.archive_rows OVERRIDING SYSTEM VALUE TABLE pgdrain.moved`);
  const refusal = undo(db).catch((error) => error);
  await until(() => db.count("pg_stat_activity", `${other.pid} = ANY (pg_blocking_pids(pid))`));
  await other.commit();
  expect((await refusal).findings).toMatchObject([
    { code: "parent_gone", problem: expect.stringContaining("public.users") },
  ]);
});

test("a row of another partition is no parent for a foreign key to one partition", async () => {
  const { db } = await drained(`
    CREATE TABLE notes (id int, kind text, project_id int REFERENCES projects ON DELETE CASCADE) PARTITION BY LIST (kind);
    CREATE TABLE a PARTITION OF notes (UNIQUE (id)) FOR VALUES IN ('a'); CREATE TABLE b PARTITION OF notes DEFAULT;
    CREATE TABLE stars (note_id int REFERENCES a (id), project_id int REFERENCES projects ON DELETE CASCADE);
    INSERT INTO notes VALUES (1, 'a', 2), (1, 'b', 1); INSERT INTO stars VALUES (1, 1)`);
  await db.query("DELETE FROM a");
  await expect(undo(db)).rejects.toMatchObject({ kind: "refused", code: "parent_gone" });
});

test("a link from no table stops a restore, and a stale entry accepts no other table's trigger", async () => {
  const { db } = await drained(trigger("AFTER INSERT", "issues", "RETURN NULL"));
  const links = [{ from: "isues.id", to: "users.id" }];
  await expect(undo(db, { links })).rejects.toMatchObject({ code: "invalid_config" });
  await expect(undo(db, { allowTriggers: ["gone.act"] })).rejects.toMatchObject({ code: "insert_trigger" });
  expect((await undo(db, { allowTriggers: ["gone.act", "public.issues.act"] })).status).toBe("restored");
});
