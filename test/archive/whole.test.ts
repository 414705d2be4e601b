import { expect, test } from "vitest";
import { checkRestore } from "../../src/archive/check.ts";
import { restore } from "../../src/archive/restore.ts";
import { type ConfigInput, parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { drain, enqueue, enqueueBulk, getDrain, plan, type SavedState } from "../../src/index.ts";
import { createMigratedDatabase, type TestDatabase } from "../support/database.ts";
import { ARCHIVED, contents, DRAIN, drained, SCHEMA, trigger, undo } from "./support.ts";

const PROJECT = { table: "projects", key: 1 };
const refusalOf = (promise: Promise<unknown>) =>
  promise.then(
    () => expect.unreachable(),
    (error) => error,
  );

/** Drains one batch at a time, and calls `between` after each. */
async function inSteps(db: TestDatabase, between: () => Promise<unknown>, config: ConfigInput = {}) {
  for (let state: SavedState | undefined; ; await between()) {
    const result = await drain(db.pool, PROJECT, { ...ARCHIVED, budget: { rows: 4 }, ...config, state });
    if (result.status === "completed") return;
    state = result.state;
  }
}

test("a drain that was repeated brings the earlier attempts with it", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  for (const _ of [1, 2]) await drain(db.pool, PROJECT, { ...ARCHIVED, budget: { rows: 4 } });
  expect((await getDrain(db.pool, 2)).archive?.earlier).toEqual(["1"]);
  await drain(db.pool, PROJECT, { ...ARCHIVED, parents: { projects: { archive: "30 days" } } });
  const [first, last] = [await getDrain(db.pool, 1), await getDrain(db.pool, 3)];
  expect(first.archive?.expiresAt).toBe(last.archive?.expiresAt);
  expect(await refusalOf(undo(db))).toMatchObject({ message: expect.stringContaining("pg-drain restore 1 3") });
  expect(await undo(db, {}, 3)).toMatchObject({
    status: "restored",
    archives: [{ id: "3" }, { id: "2" }, { id: "1" }],
  });
  expect(await contents(db)).toEqual(before);
});

test("a restore is incomplete if the first attempt had no archive", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await drain(db.pool, PROJECT, { batchSize: 8, budget: { rows: 4 } });
  await drain(db.pool, PROJECT, ARCHIVED);
  expect(await undo(db, {}, 2)).toMatchObject({ status: "incomplete", findings: [{ code: "archive_lacks" }] });
  expect((await getDrain(db.pool, 2)).archive?.restore?.status).toBe("incomplete");
});

test("two drains that shared rows are restored as one, and either alone names that command", async () => {
  const db = await createMigratedDatabase(`
    CREATE TABLE users (id int PRIMARY KEY); CREATE TABLE projects (id int PRIMARY KEY);
    CREATE TABLE comments (project_id int REFERENCES projects ON DELETE CASCADE, user_id int REFERENCES users ON DELETE CASCADE);
    INSERT INTO users VALUES (1); INSERT INTO projects VALUES (1); INSERT INTO comments SELECT 1, 1 FROM generate_series(1, 40)`);
  const before = await contents(db);
  const parents = { projects: { archive: "1 day" }, users: { archive: "1 day" } };
  await inSteps(db, () => drain(db.pool, { table: "users", key: 1 }, { parents, ifExists: true }));
  expect((await refusalOf(undo(db, {}, 1))).message).toContain("pg-drain restore 1 2");
  expect((await refusalOf(undo(db, {}, 2))).message).toContain("pg-drain restore 2 1");
  await undo(db, {}, [2, 1]);
  expect(await contents(db)).toEqual(before);
});

const ORDERS = `CREATE TYPE size AS ENUM ('s', 'm');
  CREATE TABLE orders (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE, price int, days int, at timestamp, size size);
  INSERT INTO orders VALUES (1, 1, 1999, 30, '2026-03-01 12:00', 's'), (2, 2, 5, 1, NULL, 'm');`;

test.for<[string, string, Record<string, string>]>([
  [
    "type_changed",
    "ALTER TABLE orders ALTER price TYPE numeric(10, 2) USING price / 100.0",
    { "orders.price": "price / 100.0" },
  ],
  [
    "type_changed",
    "ALTER TABLE orders ALTER days TYPE interval USING days * interval '1 day'",
    { "orders.days": "orders.days * interval '1 day'" },
  ],
  [
    "type_changed",
    "ALTER TABLE orders ALTER at TYPE timestamptz USING at AT TIME ZONE 'Asia/Tokyo'",
    { "public.orders.at": "at AT TIME ZONE 'Asia/Tokyo'" },
  ],
  [
    "type_changed",
    "ALTER TABLE orders ALTER size TYPE text USING upper(size::text); DROP TYPE size",
    { "orders.size": "upper(size)" },
  ],
  ["type_changed", "ALTER TABLE pins ALTER id TYPE text USING 'p' || id", { "pins.id": "'p' || id" }],
  [
    "column_replaced",
    "ALTER TABLE orders RENAME price TO cents; ALTER TABLE orders ADD price int DEFAULT 7",
    { "orders.price": "DEFAULT" },
  ],
  [
    "column_replaced",
    "ALTER TABLE orders ADD p int; UPDATE orders SET p = price + days; ALTER TABLE orders DROP price; ALTER TABLE orders RENAME p TO price",
    { "orders.price": "price + days" },
  ],
  [
    "column_replaced",
    "ALTER TABLE orders RENAME price TO x; ALTER TABLE orders RENAME days TO price; ALTER TABLE orders RENAME x TO days",
    { "orders.price": "days", "orders.days": "price" },
  ],
  ["column_gone", "ALTER TABLE visits RENAME project_id TO of", { "visits.of": "project_id" }],
  [
    "column_added",
    "ALTER TABLE orders ADD twice int; UPDATE orders SET twice = 2 * id; ALTER TABLE orders ALTER twice SET NOT NULL",
    { "orders.twice": "2 * id" },
  ],
])("%s is refused until `using` converts it: %s", async ([code, change, using]) => {
  const { db } = await drained(ORDERS);
  await db.query(change);
  expect(await refusalOf(undo(db))).toMatchObject({ kind: "refused", code });
  expect(await undo(db, { using })).toMatchObject({ status: "restored", skippedByTable: {} });
  expect(await contents(db)).toEqual(await contents(await createMigratedDatabase(SCHEMA + ORDERS + change)));
});

test("`using` leaves alone the rows that were archived after the change, and a wrong one changes nothing", async () => {
  const { db } = await drained(`${ORDERS} DROP TABLE pins;`);
  await db.query("ALTER TABLE orders ALTER price TYPE bigint USING price * 100");
  await drain(db.pool, { table: "projects", key: 2 }, ARCHIVED);
  for (const using of [
    { "orders.cost": "1" },
    { "orders.price": "cost" },
    { "users.id": "1" },
    { "orders.price": "at" },
    { price: "1" },
    { "orders.price": "" },
  ])
    expect(await refusalOf(undo(db, { using }, [1, 2]))).toMatchObject({ kind: "usage" });
  expect(await refusalOf(undo(db, { using: { "orders.price": "price / 0" } }, [1, 2]))).toMatchObject({
    kind: "refused",
  });
  await undo(db, { using: { "orders.price": "price * 100 -- cents" } }, [1, 2]);
  expect(await db.query("SELECT price FROM orders ORDER BY id")).toEqual([{ price: "199900" }, { price: "500" }]);
});

const AUTHORS = `INSERT INTO users VALUES (2), (3);
  ALTER TABLE issues ADD author int REFERENCES users ON DELETE CASCADE, ADD editor int REFERENCES users ON DELETE SET NULL, ADD owner_type text, ADD owner_id int;
  UPDATE issues SET author = CASE WHEN id <= 8 THEN 2 END, editor = 2 + id % 4 / 2, owner_type = CASE WHEN id > 36 THEN 'User' ELSE 'Team' END, owner_id = 2;
  CREATE TABLE notes (id int PRIMARY KEY, issue_id int REFERENCES issues ON DELETE CASCADE, reply_to int REFERENCES notes ON DELETE CASCADE);
  INSERT INTO notes VALUES (1, 2, NULL), (2, 10, 1), (3, 12, 2), (4, 12, NULL);
  CREATE TABLE stars (id int PRIMARY KEY, issue_id int REFERENCES issues ON DELETE SET NULL); INSERT INTO stars VALUES (1, 2), (2, 12);`;
const OWNERS = { links: [{ from: "issues.owner_id", to: "users.id", where: "owner_type = 'User'" }] };

test("a link from one partition keeps that partition's rows of an erased parent out, and no other's", async () => {
  const { db } = await drained(`INSERT INTO users VALUES (2);
    CREATE TABLE notes (project_id int REFERENCES projects ON DELETE CASCADE, kind text, about int) PARTITION BY LIST (kind);
    CREATE TABLE user_notes PARTITION OF notes FOR VALUES IN ('user'); CREATE TABLE other_notes PARTITION OF notes DEFAULT;
    INSERT INTO notes VALUES (1, 'user', 1), (1, 'user', 2), (1, 'room', 2)`);
  await db.query("DELETE FROM users WHERE id = 2");
  expect(await undo(db, { links: [{ from: "user_notes.about", to: "users.id" }], skipMissing: true })).toMatchObject({
    insertedByTable: { "public.notes": 2 },
    missingByTable: { "public.notes": 1 },
  });
});

test("rows whose parent has gone refuse a restore, or stay in the archive until it is back", async () => {
  const { db } = await drained(AUTHORS);
  const erase = "DELETE FROM issues WHERE owner_type = 'User'; DELETE FROM users WHERE id = 2";
  await db.query(erase);
  const refusal = await refusalOf(undo(db, OWNERS));
  expect(refusal.findings.map(({ code }) => code)).toEqual(["parent_gone", "parent_gone"]);
  expect((await refusalOf(undo(db, { extends: [OWNERS] }))).findings).toEqual(refusal.findings);
  expect(await db.count("projects")).toBe(2);

  const result = await undo(db, { ...OWNERS, skipMissing: true });
  expect(result).toMatchObject({ status: "incomplete", missingByTable: { "public.issues": 6, "public.notes": 3 } });
  expect(await contents(db)).toEqual(await contents(await createMigratedDatabase(SCHEMA + AUTHORS + erase)));

  await db.query("INSERT INTO users VALUES (2)");
  expect(await undo(db, OWNERS)).toMatchObject({ status: "restored", missingByTable: {} });
  expect(await db.count("notes")).toBe(4);
});

test("a SET NULL reference to a row that has gone comes back as NULL", async () => {
  const { db } = await drained(AUTHORS);
  await db.query("DELETE FROM users WHERE id = 3");
  expect(await undo(db)).toMatchObject({ status: "restored", findings: [{ code: "reference_cleared" }] });
  expect(await contents(db)).toEqual(
    await contents(await createMigratedDatabase(`${SCHEMA + AUTHORS} DELETE FROM users WHERE id = 3`)),
  );
});

test("the orphans that a policy swept come back as orphans", async () => {
  const db = await createMigratedDatabase(`${SCHEMA} CREATE TABLE logs (user_id int, at timestamptz);
    INSERT INTO logs SELECT CASE n WHEN 1 THEN 9 ELSE 1 END, '2020-01-01Z' FROM generate_series(1, 20) n`);
  const link = { from: "logs.user_id", to: "users.id" };
  const old = {
    table: "issues",
    olderThan: "1 day",
    expiresAt: undefined,
    column: "at",
    orphans: [{ ...link, column: "at" }],
    archive: "1 day",
  };
  await db.query("ALTER TABLE issues ADD at timestamptz; INSERT INTO pgdrain.pauses VALUES ('other')");
  const config = { links: [link], retention: { old } };
  await runInForeground(new Engine(db.pool, parseConfig(config)), "old", {});
  expect(await db.count("logs")).toBe(19);
  await db.query("INSERT INTO pgdrain.pauses VALUES ('old')");
  expect(await undo(db, config, { run: 1 })).toMatchObject({
    status: "restored",
    insertedByTable: { "public.logs": 1 },
  });
});

test.for([
  ["its key", "(id, project_id, title) VALUES (2, 1, 'again')"],
  ["another unique key", "(id, project_id, title, slug) VALUES (99, 1, 'again', 'S2')"],
])("of a row that was inserted again with %s, the first version comes back", async ([kind, row]) => {
  const db =
    await createMigratedDatabase(`${SCHEMA} ALTER TABLE issues ADD slug text; UPDATE issues SET slug = 's' || id;
    CREATE UNIQUE INDEX ON issues (lower(slug)); CREATE TABLE notes (issue_id int REFERENCES issues ON DELETE CASCADE)`);
  const before = await contents(db);
  let upserts = 0;
  await inSteps(db, async () => {
    const upsert = `WITH again AS (INSERT INTO issues ${row} ON CONFLICT DO NOTHING RETURNING id) INSERT INTO notes TABLE again RETURNING 1`;
    if (upserts === 0) upserts += (await db.query(upsert)).length;
  });
  expect(upserts).toBe(1);

  // Stopped after every batch, so that each try has to tell the versions apart anew.
  const engine = new Engine(db.pool, parseConfig({}));
  let result: Awaited<ReturnType<typeof restore>> | undefined;
  while (!result) {
    const stop = new AbortController();
    const options = { signal: stop.signal, afterCommit: () => stop.abort() };
    result = await restore(engine, await checkRestore(engine, [DRAIN]), options).catch((error) =>
      error.code === "interrupted" ? undefined : Promise.reject(error),
    );
  }
  const isSameKey = kind === "its key";
  expect(result).toMatchObject({ status: "restored", insertedByTable: { "public.issues": 20 } });
  expect(result.duplicateByTable).toEqual(isSameKey ? {} : { "public.issues": 1, "public.notes": 1 });
  expect(await db.query("DELETE FROM notes RETURNING issue_id")).toEqual(isSameKey ? [{ issue_id: 2 }] : []);
  expect(await contents(db)).toEqual(before);
});

test("rows of two batches that clash in a new unique index refuse the restore", async () => {
  const { db } = await drained("UPDATE issues SET title = CASE WHEN id IN (2, 40) THEN 'same' END;");
  await db.query("CREATE UNIQUE INDEX ON issues (title)");
  expect(await refusalOf(undo(db))).toMatchObject({ kind: "refused", code: "check_fails" });
});

test("calls that afterDelete is still owed are withdrawn, except for rows that stay gone", async () => {
  const db = await createMigratedDatabase(SCHEMA + AUTHORS);
  const hooks = { issues: { afterDelete() {} } };
  await drain(db.pool, PROJECT, { ...ARCHIVED, hooks });
  await db.query(`DELETE FROM users WHERE id = 2;
    INSERT INTO pgdrain.deliveries (drain_id, hook, attempt, rows)
    VALUES (1, 'issues', 0, '[{"id": "2"}, {"id": "20"}]'), (1, 'issues', 1, '[{"id": "22"}]'), (7, 'issues', 0, '[{"id": "24"}]')`);
  await refusalOf(undo(db));
  expect(await db.count("pgdrain.deliveries")).toBe(3);

  const result = await undo(db, { skipMissing: true });
  expect(result).toMatchObject({ withdrawnByHook: { issues: 2 }, triedByHook: { issues: 1 } });
  expect(result.findings.at(-1)).toMatchObject({
    problem: expect.stringContaining("afterDelete issues has run for 20"),
  });
  expect(await db.query("SELECT rows FROM pgdrain.deliveries ORDER BY id")).toEqual([
    { rows: [{ id: "2" }] },
    { rows: [{ id: "24" }] },
  ]);
});

test.for(["DROP TABLE", "TRUNCATE"])(
  "a trigger that runs %s is named beforehand, and its table afterwards",
  async (verb) => {
    const db = await createMigratedDatabase(`${SCHEMA} CREATE TABLE logs_1 AS SELECT 1 AS line;
    ${trigger("AFTER DELETE", "projects", `EXECUTE '${verb} logs_' || OLD.id; RETURN NULL`)}`);
    const config = { ...ARCHIVED, allowTriggers: ["projects.act"] };
    expect((await plan(db.pool, PROJECT, config)).findings).toContainEqual(
      expect.objectContaining({ code: "not_archived" }),
    );
    await drain(db.pool, PROJECT, config);
    expect((await getDrain(db.pool, 1)).archive?.emptiedTables).toEqual(["public.logs_1"]);
    expect(await undo(db)).toMatchObject({
      status: "incomplete",
      findings: [{ problem: expect.stringContaining("logs_1") }],
    });
  },
);

test("plan says which INSERT triggers a restore would fire, and a restore names one that fails", async () => {
  const more = trigger("AFTER INSERT", "projects", "INSERT INTO issues VALUES (2, NEW.id); RETURN NULL");
  const db = await createMigratedDatabase(SCHEMA + more);
  const { findings } = await plan(db.pool, PROJECT, ARCHIVED);
  expect(findings.filter(({ code }) => code === "restore_needs")).toMatchObject([
    { problem: expect.stringMatching(/projects.act.*public.issues/) },
  ]);
  await drain(db.pool, PROJECT, ARCHIVED);
  const options = { allowTriggers: ["projects.act"] };
  expect(await refusalOf(undo(db, options))).toMatchObject({
    code: "restore_rejected",
    message: expect.stringContaining("public.projects.act"),
  });

  const other = await drained(`${trigger("AFTER INSERT", "issues", "ASSERT NEW.id = 1; RETURN NULL")}
    CREATE TRIGGER act AFTER INSERT ON projects FOR EACH ROW EXECUTE FUNCTION act();`);
  const { message } = await refusalOf(undo(other.db, { allowTriggers: ["*.act"] }));
  expect(message).toContain("stopped: trigger public.issues.act failed");
});

test("a policy that still takes the rows refuses a restore, however it was edited", async () => {
  const db = await createMigratedDatabase(
    `CREATE TABLE events (id int, at timestamptz); INSERT INTO events VALUES (1, now() - interval '20 days')`,
  );
  const old = { table: "events", column: "at", olderThan: "7 days", archive: "1 day" };
  await runInForeground(new Engine(db.pool, parseConfig({ retention: { old } })), "old", {});
  for (const retention of [{ old: { ...old, olderThan: "8 days" } }, { renamed: { ...old, where: "id > 0" } }])
    expect(await refusalOf(undo(db, { retention }, { run: 1 }))).toMatchObject({ code: "deleted_again" });
  const { findings } = await undo(db, { retention: { old: { ...old, olderThan: "30 days" } } }, { run: 1 });
  expect(findings).toMatchObject([{ code: "deleted_again", severity: "warning" }]);
});

test("a waiting bulk job refuses a restore only if it lists a row of the archive", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await enqueueBulk(db.pool, { table: "issues", keys: [1, 3] });
  await enqueue(db.pool, { table: "projects", key: 3 });
  const { id } = await enqueueBulk(db.pool, { table: "issues", keys: [5, 6] });
  await drain(db.pool, PROJECT, ARCHIVED);
  expect(await refusalOf(undo(db, {}, 4))).toMatchObject({
    code: "deleted_again",
    message: expect.stringContaining(`Drain ${id} would`),
  });
  await db.query("DELETE FROM pgdrain.drains WHERE id = $1", [id]);
  expect((await undo(db, {}, 4)).findings.map(({ severity }) => severity)).toEqual(["warning", "warning"]);
});

test("a table that a trigger drops after its rows were archived takes them back once it exists again", async () => {
  const logs = "CREATE TABLE logs_1 () INHERITS (logs)";
  const db =
    await createMigratedDatabase(`${SCHEMA} CREATE TABLE logs (project_id int); ${logs}; INSERT INTO logs_1 VALUES (1);
    ${trigger("AFTER DELETE", "projects", "DROP TABLE logs_1; RETURN NULL")}`);
  const links = [{ from: "logs.project_id", to: "projects.id" }];
  await drain(db.pool, PROJECT, { ...ARCHIVED, batchSize: 1_000, links, allowTriggers: ["projects.act"] });
  expect(await refusalOf(undo(db))).toMatchObject({ code: "table_gone" });
  await db.query(logs);
  expect((await undo(db)).insertedByTable["public.logs_1"]).toBe(1);
});

test("a second try at a repeated drain takes up what the first left of every attempt", async () => {
  const db =
    await createMigratedDatabase(`${SCHEMA} INSERT INTO users VALUES (2); ALTER TABLE issues ADD author int REFERENCES users;
    UPDATE issues SET author = 2 WHERE project_id = 1`);
  const before = await contents(db);
  await drain(db.pool, PROJECT, { ...ARCHIVED, budget: { rows: 4 } });
  await drain(db.pool, PROJECT, ARCHIVED);
  await db.query("DELETE FROM users WHERE id = 2");
  expect((await undo(db, { skipMissing: true }, 2)).missingByTable).toEqual({ "public.issues": 20 });
  await db.query("INSERT INTO users VALUES (2)");
  expect((await undo(db, {}, 2)).status).toBe("restored");
  expect(await contents(db)).toEqual(before);
});

test("a chain of rows is left out only down to one whose parent is live again", async () => {
  const { db } = await drained(`INSERT INTO users VALUES (2);
    CREATE TABLE notes (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE, author int REFERENCES users,
      reply_to int REFERENCES notes ON DELETE CASCADE);
    INSERT INTO notes SELECT n, 1, CASE n WHEN 1 THEN 2 END, nullif(n - 1, 0) FROM generate_series(1, 6) n`);
  await db.query("DELETE FROM users WHERE id = 2; INSERT INTO notes VALUES (3, 2)");
  expect((await undo(db, { skipMissing: true })).missingByTable).toEqual({ "public.notes": 3 });
  expect(await db.count("notes", "id >= 3")).toBe(4);
});
