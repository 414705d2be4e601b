import { expect, test } from "vitest";
import { checkRestore } from "../../src/archive/check.ts";
import { erase, planErasure } from "../../src/archive/erase.ts";
import { type ConfigInput, parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { drain, verify } from "../../src/index.ts";
import { runCommand } from "../support/command.ts";
import { createMigratedDatabase, type TestDatabase } from "../support/database.ts";
import { recordingPool } from "../support/statements.ts";
import { contents, DRAIN, undo } from "./support.ts";

/** Whatever is user 1's has the text "private". */
const SCHEMA = `
  CREATE TABLE users (id int PRIMARY KEY, name text);
  CREATE TABLE rooms (id int PRIMARY KEY);
  CREATE TABLE messages (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE, body text,
    reply_to int REFERENCES messages ON DELETE CASCADE, room_id int REFERENCES rooms ON DELETE SET NULL,
    editor_id int REFERENCES users ON DELETE SET NULL);
  CREATE TABLE reactions (message_id int REFERENCES messages ON DELETE CASCADE, emoji text);
  CREATE TABLE tokens (owner text, secret text);
  INSERT INTO users VALUES (1, 'private'), (2, 'b'), (3, 'c');
  INSERT INTO rooms VALUES (1), (2);
  INSERT INTO messages SELECT n, 1 + n % 3, CASE n % 3 WHEN 0 THEN 'private' END, NULL, 1 + n % 2, 1 + n % 2 FROM generate_series(1, 30) n;
  INSERT INTO messages VALUES (31, 2, 'private', 3), (32, 3, 'private', 31), (33, 2, NULL, 4);
  INSERT INTO reactions SELECT id, body FROM messages;
  INSERT INTO tokens VALUES ('1', 'private'), ('2', 'b');`;
const LINKS = { links: [{ from: "tokens.owner", to: "users.id" }], batchSize: 12 };

async function archiveAll(db: TestDatabase, table: string) {
  const old = { table, olderThan: "any", where: "true", archive: "1 day", vacuum: false };
  const engine = new Engine(db.pool, parseConfig({ ...LINKS, retention: { old } }));
  return { run: (await runInForeground(engine, "old", {})).result.id as string };
}

async function eraseUser(db: TestDatabase, config: ConfigInput = LINKS, signal?: AbortSignal) {
  const engine = new Engine(db.pool, parseConfig(config));
  const schema = await engine.schema({ table: ["users"] });
  return erase(engine, await planErasure(engine, schema, { id: "1" }), { signal });
}

async function withoutUser(more = "") {
  const twin = await createMigratedDatabase(
    `${SCHEMA} ${more}; DELETE FROM users WHERE id = 1; DELETE FROM tokens WHERE owner = '1'`,
  );
  return contents(twin);
}

const privateRecords = (db: TestDatabase) => db.count("pgdrain.archive_rows", "long_values::text LIKE '%private%'");

test.for([
  ["messages", "after"],
  ["messages", "before"],
  ["reactions", "before"],
  ["tokens", "after"],
  ["users", "before"],
])("the rest of an archive of %s restores, if it is erased %s the user's drain", async ([table, when]) => {
  const db = await createMigratedDatabase(SCHEMA);
  const run = await archiveAll(db, table);
  expect(await privateRecords(db)).toBeGreaterThan(0);
  const drainUser = () => drain(db.pool, { table: "users", key: 1 }, { ...LINKS, ifExists: true });
  if (when === "after") await drainUser();
  expect(await eraseUser(db)).toMatchObject({ status: "erased", archives: [{ kind: "run", id: "1" }] });
  if (when === "before") await drainUser();

  expect(await privateRecords(db)).toBe(0);
  expect(await eraseUser(db)).toMatchObject({ erasedByTable: {}, blankedByTable: {}, archives: [] });
  expect(await undo(db, LINKS, run)).toMatchObject({ status: "restored", findings: [] });
  expect(await contents(db)).toEqual(await withoutUser());
});

test("archives of one shape are told apart by verify and erase, and restore as one", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  // Message 1 has nothing of the user's. 3 and 6 are theirs, they have edited 4, and 33 replies to 4.
  for (const key of [1, 33, 3, 4, 6])
    await drain(db.pool, { table: "messages", key }, { parents: { messages: { archive: "1 day" } } });
  const shared = "SELECT count(DISTINCT archive_id)::int AS n FROM pgdrain.archive_rows GROUP BY shape ORDER BY 1 DESC";
  expect((await db.query(shared))[0].n).toBeGreaterThan(2);
  const idsOf = ({ archives }) => archives.map(({ id }) => id).sort();
  const user = { table: "users", key: 1 };

  expect(idsOf(await verify(db.pool, user, LINKS))).toEqual(["3", "4", "5"]);
  const erased = await eraseUser(db);
  expect(erased).toMatchObject({
    status: "erased",
    erasedByTable: { "public.messages": 4, "public.reactions": 4 },
    blankedByTable: { "public.messages": 1 },
  });
  expect(idsOf(erased)).toEqual(["3", "4", "5"]);
  await drain(db.pool, user, LINKS);
  expect((await verify(db.pool, user, { ...LINKS, values: ["private"] })).status).toBe("erased");

  await expect(undo(db, LINKS, [1, 2])).rejects.toThrow(/pg-drain restore( [124]){3}\b/);
  expect(await undo(db, LINKS, [1, 2, 3, 4, 5])).toMatchObject({ status: "restored", findings: [] });
  expect(await contents(db)).toEqual(await withoutUser());
});

test("rows whose middle parent has gone without an archive stay, and neither erase nor verify says erased", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await archiveAll(db, "reactions");
  await drain(db.pool, { table: "users", key: 1 }, LINKS);
  expect(await eraseUser(db)).toMatchObject({
    status: "incomplete",
    erasedByTable: {},
    findings: [{ code: "not_erased", problem: expect.stringContaining("run 1, 12 of the rows of public.reactions") }],
  });
  expect(await verify(db.pool, { table: "users", key: 1 }, LINKS)).toMatchObject({
    status: "unverified",
    findings: [{ problem: expect.stringContaining("public.reactions") }],
  });
  expect(await undo(db, { ...LINKS, skipMissing: true }, { run: 1 })).toMatchObject({
    missingByTable: { "public.reactions": 12 },
  });
});

test.for([
  ["before", "erased", {}],
  ["after", "incomplete", {}],
  ["before", "erased", { value: "3" }],
  ["after", "incomplete", { value: "3" }],
] as const)("a policy's old values of a row that detach blanks, %s the drain: %s", async ([when, status, more]) => {
  const db = await createMigratedDatabase(`${SCHEMA}
    CREATE TABLE posts (id int PRIMARY KEY, user_id int REFERENCES users, ip text);
    INSERT INTO posts VALUES (1, 1, 'private'), (2, 2, 'b')`);
  const old = { table: "posts", olderThan: "any", where: "true", set: { ip: "NULL" }, archive: "1 day", vacuum: false };
  const config = { detach: [{ from: "posts.user_id", set: { ip: "NULL" }, ...more }], retention: { old } };
  await runInForeground(new Engine(db.pool, parseConfig(config)), "old", {});
  if (when === "after") await drain(db.pool, { table: "users", key: 1 }, config);
  const findings = when === "after" ? [{ problem: expect.stringContaining("1 of the rows of public.posts") }] : [];
  expect(await eraseUser(db, config)).toMatchObject({ status, findings });
  expect(await privateRecords(db)).toBe(findings.length);
});

test("the row's own archive goes whole, and leads to what other archives have below it", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const run = await archiveAll(db, "reactions");
  await drain(db.pool, { table: "users", key: 1 }, { ...LINKS, parents: { users: { archive: "1 day" } } });
  const { erasedByTable } = await eraseUser(db);
  expect(erasedByTable).toMatchObject({ "public.users": 1, "public.reactions": 12, "public.tokens": 1 });
  expect(await privateRecords(db)).toBe(0);
  await expect(undo(db)).rejects.toMatchObject({ code: "no_archive" });
  await undo(db, LINKS, run);
  expect(await contents(db)).toEqual(await withoutUser());
});

test.for(["live", "archived", "gone"])("old values of its updated rows go, where those rows are %s", async (state) => {
  const db = await createMigratedDatabase(SCHEMA);
  await drain(db.pool, { table: "rooms", key: 1 }, { parents: { rooms: { archive: "1 day" } } });
  const runs = state === "archived" ? [await archiveAll(db, "messages")] : [];
  if (state === "gone") await db.query("DELETE FROM users WHERE id = 1");
  await eraseUser(db);
  await drain(db.pool, { table: "users", key: 1 }, { ...LINKS, ifExists: true });
  expect(await undo(db, LINKS, [1, ...runs])).toMatchObject({ updatedByTable: { "public.messages": 10 } });
  expect(await db.count("pgdrain.archive_rows")).toBe(0);
  expect(await contents(db)).toEqual(await withoutUser());
});

test("a row that only points at it stays, until a rule says what becomes of it", async () => {
  const invoices =
    "CREATE TABLE invoices (id int, user_id int REFERENCES users); INSERT INTO invoices VALUES (1, 1), (2, 2)";
  const db = await createMigratedDatabase(SCHEMA + invoices);
  const run = await archiveAll(db, "invoices");
  expect(await eraseUser(db)).toMatchObject({ status: "incomplete", findings: [{ code: "not_erased" }], archives: [] });
  const detach = [{ from: "invoices.user_id", value: "3" }];
  expect(await eraseUser(db, { detach })).toMatchObject({ status: "erased", blankedByTable: { "public.invoices": 1 } });
  await undo(db, {}, run);
  expect(await db.query("SELECT user_id FROM invoices ORDER BY id")).toEqual([{ user_id: 3 }, { user_id: 2 }]);
});

test.for(["before", "after"])(
  "a foreign key on or to one partition binds no other's rows, %s the drain",
  async (when) => {
    const db = await createMigratedDatabase(`${SCHEMA}
    CREATE TABLE notes (id int, kind text, about int, body text, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
    CREATE TABLE user_notes PARTITION OF notes (FOREIGN KEY (about) REFERENCES users ON DELETE CASCADE) FOR VALUES IN ('user');
    CREATE TABLE room_notes PARTITION OF notes (UNIQUE (id), FOREIGN KEY (about) REFERENCES rooms) FOR VALUES IN ('room');
    ALTER TABLE room_notes ADD FOREIGN KEY (id) REFERENCES users ON DELETE CASCADE;
    CREATE TABLE stars (note_id int REFERENCES room_notes (id) ON DELETE CASCADE);
    INSERT INTO notes VALUES (2, 'user', 1, 'private'), (2, 'room', 1, NULL), (1, 'user', 2, NULL); INSERT INTO stars VALUES (2)`);
    const run = await archiveAll(db, "notes");
    if (when === "after") await drain(db.pool, { table: "users", key: 1 }, LINKS);
    const { status, erasedByTable } = await eraseUser(db);
    expect([status, erasedByTable]).toEqual(["erased", { "public.notes": 1 }]);
    expect(await privateRecords(db)).toBe(0);
    expect((await undo(db, LINKS, run)).insertedByTable).toEqual({ "public.notes": 2, "public.stars": 1 });
  },
);

test("a renamed table is followed, and one that cannot be searched is named", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await archiveAll(db, "messages");
  await db.query("ALTER TABLE messages RENAME TO posts; DROP TABLE reactions");
  expect(await eraseUser(db)).toMatchObject({
    status: "incomplete",
    erasedByTable: { "public.messages": 12 },
    findings: [{ problem: expect.stringContaining("public.reactions") }],
  });
});

test("an erasure that is stopped at any point finishes when it is repeated", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const run = await archiveAll(db, "messages");
  await drain(db.pool, { table: "users", key: 1 }, LINKS);
  let stops = 0;
  for (let isDone = false; !isDone; stops++) {
    let asked = 0;
    const afterOneRecord = Object.defineProperty(new AbortController().signal, "aborted", { get: () => asked++ > 0 });
    isDone = await eraseUser(db, LINKS, afterOneRecord).then(
      () => true,
      (error) => (error.code === "interrupted" ? false : Promise.reject(error)),
    );
  }
  expect(stops).toBeGreaterThan(2);
  expect(await privateRecords(db)).toBe(0);
  await undo(db, LINKS, run);
  expect(await contents(db)).toEqual(await withoutUser());
});

test("a tombstone's old values go, and others' rows are blanked as detach would", async () => {
  const db = await createMigratedDatabase(`${SCHEMA} ALTER TABLE messages ADD editor text;
    UPDATE messages SET editor = (SELECT name FROM users WHERE id = editor_id)`);
  const config = {
    ...LINKS,
    parents: { users: { tombstone: { name: "'gone-' || id" } } },
    detach: [{ from: "messages.editor_id", set: { editor: "'was ' || length(editor)" } }],
  };
  const old = { table: "messages", olderThan: "any", where: "id IN (2, 10)", archive: "1 day" };
  await runInForeground(new Engine(db.pool, parseConfig({ retention: { old } })), "old", {});
  const both = await runCommand(["run", "users", "--where", "id < 3", "--archive", "1 day", "--yes"], {
    url: db.url,
    config,
  });
  expect(both.code).toBe(0);
  expect(await eraseUser(db, config)).toMatchObject({ status: "erased", erasedByTable: { "public.users": 1 } });
  expect(await privateRecords(db)).toBe(0);
  expect(await undo(db, config, [1, { run: 1 }])).toMatchObject({ status: "restored" });
  expect(await db.query("SELECT name FROM users ORDER BY id")).toEqual([
    { name: "gone-1" },
    { name: "b" },
    { name: "c" },
  ]);
  expect(await db.query("SELECT DISTINCT editor_id, editor FROM messages WHERE editor IS NOT NULL ORDER BY 1")).toEqual(
    [
      { editor_id: 2, editor: "b" },
      { editor_id: null, editor: "was 7" },
    ],
  );
});

test("a reference to another column than the key cannot be followed once the row has gone", async () => {
  const db = await createMigratedDatabase(`${SCHEMA} ALTER TABLE users ADD UNIQUE (name);
    CREATE TABLE mails (name text REFERENCES users (name) ON DELETE CASCADE); INSERT INTO mails VALUES ('private')`);
  await archiveAll(db, "mails");
  await db.query("DELETE FROM users WHERE id = 1");
  expect(await eraseUser(db)).toMatchObject({ status: "incomplete", findings: [{ code: "not_erased" }] });
  await db.query("INSERT INTO users VALUES (1, 'private')");
  expect(await eraseUser(db)).toMatchObject({ status: "erased", erasedByTable: { "public.mails": 1 } });
});

test.for<[string, ConfigInput["protect"]]>([
  ["the live row", [{ table: "users", where: "id = 1" }]],
  ["a live row below it", [{ table: "tokens", where: "secret = 'private'" }]],
  ["an archived row below it", [{ table: "messages", where: "messages.id = 32" }]],
  ["it by a key", ["tokens.owner"]],
])("an erasure is refused where protect keeps %s", async ([, protect]) => {
  const db = await createMigratedDatabase(SCHEMA);
  await archiveAll(db, "messages");
  const records = await privateRecords(db);
  await expect(eraseUser(db, { ...LINKS, protect })).rejects.toMatchObject({ kind: "refused", code: "protected" });
  expect(await privateRecords(db)).toBe(records);
});

test("a hold on other rows does not stand in an erasure's way", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await archiveAll(db, "messages");
  const protect = [
    { table: "users", where: "id = 2" },
    { table: "messages", where: "id = 1" },
  ];
  expect(await eraseUser(db, { ...LINKS, protect })).toMatchObject({ status: "erased" });
  expect(await privateRecords(db)).toBe(0);
});

/** Revision 2 and all after it lie below user 1, every other one by way of a review. */
const chain = (length: number) => `${SCHEMA}
  CREATE TABLE revisions (id int PRIMARY KEY, room_id int REFERENCES rooms ON DELETE CASCADE,
    user_id int REFERENCES users ON DELETE CASCADE, previous int REFERENCES revisions ON DELETE CASCADE, review_id int);
  CREATE TABLE reviews (id int PRIMARY KEY, revision_id int REFERENCES revisions ON DELETE CASCADE);
  INSERT INTO revisions SELECT n, 1, CASE n WHEN 2 THEN 1 END, CASE WHEN n % 2 = 0 THEN n - 1 END,
    CASE WHEN n % 2 = 1 THEN nullif(n - 1, 0) END FROM generate_series(1, ${length}) n;
  INSERT INTO reviews SELECT n, n FROM generate_series(2, ${length}, 2) n;
  ALTER TABLE revisions ADD FOREIGN KEY (review_id) REFERENCES reviews ON DELETE CASCADE;`;

test.for(["erase", "restore"])("%s reads the archive no more often for a longer chain", async (command) => {
  const reads: number[] = [];
  for (const length of [6, 40]) {
    const db = await createMigratedDatabase(chain(length));
    await drain(db.pool, { table: "rooms", key: 1 }, { parents: { rooms: { archive: "1 day" } } });
    await db.query("DELETE FROM users WHERE id = 1");
    const { pool, sent } = recordingPool(db);
    const engine = new Engine(pool, parseConfig({}));
    if (command === "erase") await planErasure(engine, await engine.schema({ table: ["users"] }), { id: "1" });
    else await checkRestore(engine, [DRAIN], { skipMissing: true });
    reads.push(sent.filter((text) => text.includes("pgdrain_values")).length);

    const rows =
      command === "erase"
        ? (await eraseUser(db)).erasedByTable
        : (await undo(db, { skipMissing: true })).missingByTable;
    expect(rows).toMatchObject({ "public.revisions": length - 1, "public.reviews": length / 2 });
  }
  expect(reads[0]).toBeGreaterThan(0);
  expect(reads[1]).toBe(reads[0]);
});

test("rows whose middle parent has gone can be erased by that parent's key, as the finding says", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const run = await archiveAll(db, "reactions");
  await db.query("DELETE FROM messages WHERE id = 1");
  const remedy = expect.stringContaining("pg-drain archive erase messages <key>");
  expect(await eraseUser(db)).toMatchObject({ status: "incomplete", findings: [{ remedy }] });
  await drain(db.pool, { table: "users", key: 1 }, LINKS);
  expect(await verify(db.pool, { table: "users", key: 1 }, LINKS)).toMatchObject({
    status: "unverified",
    findings: [{ code: "not_verified", problem: expect.stringContaining("run 1, 1 of the rows"), remedy }],
  });

  const engine = new Engine(db.pool, parseConfig(LINKS));
  const schema = await engine.schema({ table: ["messages"] });
  await erase(engine, await planErasure(engine, schema, { id: "1" }));
  expect((await eraseUser(db)).status).toBe("erased");
  expect((await verify(db.pool, { table: "users", key: 1 }, LINKS)).status).toBe("erased");
  expect((await undo(db, LINKS, run)).insertedByTable).toEqual({ "public.reactions": 20 });
});

test.for([
  ["another user's", 2, "", "erased"],
  ["this user's", 1, "", "incomplete"],
  ["another user's, but a second cascade leads there", 2, "ON DELETE CASCADE", "incomplete"],
] as const)("where the key to a parent that has gone is %s", async ([, user, action, status]) => {
  const db = await createMigratedDatabase(`${SCHEMA}
    CREATE TABLE boards (owner int REFERENCES users ON DELETE CASCADE, id int, guest int REFERENCES users ${action}, PRIMARY KEY (owner, id));
    CREATE TABLE cards (owner int, id int, board int, above int, PRIMARY KEY (owner, id),
      FOREIGN KEY (owner, board) REFERENCES boards ON DELETE CASCADE, FOREIGN KEY (owner, above) REFERENCES cards ON DELETE CASCADE);
    CREATE TABLE votes (user_id int, card int, FOREIGN KEY (user_id, card) REFERENCES cards ON DELETE CASCADE);
    INSERT INTO boards VALUES (${user}, 7); INSERT INTO cards VALUES (${user}, 8, 7); INSERT INTO votes VALUES (${user}, 8)`);
  await archiveAll(db, "votes");
  await db.query("DELETE FROM boards");
  expect(await eraseUser(db)).toMatchObject({ status, erasedByTable: {} });
  await drain(db.pool, { table: "users", key: 1 }, LINKS);
  expect((await verify(db.pool, { table: "users", key: 1 }, LINKS)).status).toBe(
    status === "erased" ? status : "unverified",
  );
});
