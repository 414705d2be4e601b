import { expect, test } from "vitest";
import type { HookRow, HookTransaction } from "../../src/index.ts";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { FAST, inEachShape, likeSql, tree } from "../support/fast-cascade.ts";
import { expectNoOrphans } from "../support/orphans.ts";
import { below, DELETE_PROJECT, drainAll, drainAround, errorOf, expectRefusal, trigger } from "../support/twin.ts";

/** Each note has a blob, outside the graph. A chunk goes only if the blob's foreign key acts, which it does as origin. */
const BLOBS = `
  CREATE TABLE blobs (id int PRIMARY KEY); INSERT INTO blobs SELECT id FROM notes; ${below("blobs", "chunks", 1)}`;
const allowTriggers = ["*"];

/** The rows must be those that the plain DELETE leaves. The counts are left aside: they name what triggers delete. */
async function expectRowsOf(db: TestDatabase, sql: string, work: () => Promise<unknown>) {
  const twin = await db.twin();
  await twin.query(sql);
  await work();
  expect(await db.contents()).toEqual(await twin.contents());
}

const DROP_BLOB = "DELETE FROM blobs WHERE id = OLD.id; RETURN OLD";
const TRIGGERS = {
  "BEFORE trigger": trigger("drop_blobs", "BEFORE DELETE ON notes", DROP_BLOB),
  "AFTER trigger": trigger("drop_blobs", "AFTER DELETE ON notes", DROP_BLOB),
  "deferred trigger": `${trigger("drop_blobs", "AFTER DELETE ON notes", DROP_BLOB)} DROP TRIGGER drop_blobs ON notes;
    CREATE CONSTRAINT TRIGGER drop_blobs AFTER DELETE ON notes INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION drop_blobs();`,
  "statement trigger": trigger(
    "drop_blobs",
    "AFTER DELETE ON notes REFERENCING OLD TABLE AS gone",
    "DELETE FROM blobs WHERE id IN (SELECT id FROM gone); RETURN NULL",
    "STATEMENT",
  ),
};

for (const [kind, definition] of Object.entries(TRIGGERS)) {
  for (const [name, enable, fires] of [
    [`an ordinary ${kind} fires, as origin`, "ENABLE", true],
    [`an ALWAYS ${kind} fires, as origin`, "ENABLE ALWAYS", true],
    [`a REPLICA ${kind} does not fire`, "ENABLE REPLICA", false],
  ] as const) {
    inEachShape(
      name,
      `${BLOBS} ${definition} ALTER TABLE notes ${enable} TRIGGER drop_blobs`,
      async (db, doomedNotes) => {
        await expectRowsOf(db, DELETE_PROJECT, () => drainAll(db, { ...FAST, allowTriggers }));
        expect(await db.count("chunks")).toBe(fires ? doomedNotes : 2 * doomedNotes);
      },
    );
  }
}

inEachShape(
  "a trigger on one partition fires",
  `${BLOBS}
   CREATE TABLE files (id int, note_id int REFERENCES notes ON DELETE CASCADE) PARTITION BY LIST ((id % 2));
   CREATE TABLE even PARTITION OF files FOR VALUES IN (0); CREATE TABLE odd PARTITION OF files FOR VALUES IN (1);
   INSERT INTO files SELECT id, id FROM notes; ${trigger("drop_blobs", "AFTER DELETE ON odd", DROP_BLOB)}`,
  (db) => expectRowsOf(db, DELETE_PROJECT, () => drainAll(db, { ...FAST, allowTriggers })),
);

test("a trigger that is not accepted is refused as ever", async () => {
  const db = await createDatabase(tree(20, 2) + BLOBS + TRIGGERS["AFTER trigger"]);
  expect((await expectRefusal(db, () => drainAll(db, FAST))).code).toBe("trigger_not_accepted");
});

test.for([
  ["created", "", TRIGGERS["AFTER trigger"]],
  [
    "enabled",
    `${TRIGGERS["AFTER trigger"]} ALTER TABLE notes DISABLE TRIGGER drop_blobs`,
    "ALTER TABLE notes ENABLE TRIGGER drop_blobs;",
  ],
])("an accepted trigger that is %s halfway fires from then on", async ([, atFirst, change]) => {
  const db = await createDatabase(tree(20, 2) + BLOBS + atFirst);
  await drainAround(db, `${change} DELETE FROM blobs WHERE id NOT IN (SELECT id FROM notes)`, {
    ...FAST,
    allowTriggers,
  });
  expect(await db.count("blobs")).toBe(40);
  await expectNoOrphans(db);
});

const RULE =
  "CREATE TABLE copies (id int); CREATE RULE copy AS ON DELETE TO awards DO ALSO INSERT INTO copies VALUES (OLD.id);";

inEachShape("an ordinary rule fires, or is refused", RULE, async (db, doomedNotes) => {
  const before = await db.contents();
  const error = await drainAll(db, FAST).then(
    () => undefined,
    (cause) => cause,
  );
  if (!error) return expect(await db.count("copies")).toBe(doomedNotes);
  expect(error).toMatchObject({ kind: "refused", code: "rule" });
  expect(await db.contents()).toEqual(before);
});

inEachShape("a REPLICA rule does not fire", `${RULE} ALTER TABLE awards ENABLE REPLICA RULE copy`, (db) => likeSql(db));

const ids = (rows: HookRow[]) => [rows.map(({ id }) => id)];

inEachShape("what a hook deletes elsewhere cascades", BLOBS, (db, doomedNotes) => {
  const beforeDelete = (rows: HookRow[], tx: HookTransaction) =>
    tx.query("DELETE FROM blobs WHERE id = ANY ($1)", ids(rows));
  const sql = `${DELETE_PROJECT}; DELETE FROM blobs WHERE id <= ${doomedNotes}`;
  return expectRowsOf(db, sql, () => drainAll(db, { ...FAST, hooks: { notes: { beforeDelete } } }));
});

inEachShape("a hook may delete its own rows, and does so as origin", "", async (db) => {
  const roles = new Set<string>();
  const beforeDelete = async (rows: HookRow[], tx: HookTransaction) => {
    const text = "DELETE FROM notes WHERE id = ANY ($1) RETURNING current_setting('session_replication_role') AS role";
    for (const { role } of (await tx.query(text, ids(rows))).rows) roles.add(role);
  };
  await likeSql(db, { hooks: { notes: { beforeDelete } } });
  expect([...roles]).toEqual(["origin"]);
});

inEachShape("a hook cannot insert an orphan", BLOBS, async (db) => {
  const beforeDelete = (_: HookRow[], tx: HookTransaction) => tx.query("INSERT INTO chunks VALUES (-1, -1)");
  const { message } = await errorOf(drainAll(db, { ...FAST, hooks: { notes: { beforeDelete } } }));
  expect(message).toContain("chunks_blob_id_fkey");
});
