import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";
import { openRelay } from "../support/relay.ts";
import { below, DELETE_PROJECT, drainAll, duringBatch, expectLikeSql, PROJECTS, trigger } from "../support/twin.ts";

const TREE = PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 30);

test("a connection that dies in the middle of a DELETE", async () => {
  // A sequence is not rolled back, so this strikes once.
  const die = "IF nextval('calls') = 35 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF; RETURN OLD";
  const db = await createDatabase(`${TREE} CREATE SEQUENCE calls; ${trigger("die", "BEFORE DELETE ON notes", die)}`);
  const sql = `ALTER TABLE notes DISABLE TRIGGER die; ${DELETE_PROJECT}`;
  await expectLikeSql(db, sql, () => drainAll(db, { allowTriggers: ["notes.die"] }));
  expect(await db.count("calls", "last_value > 90")).toBe(1);
});

test.for(["public.notes", "public.projects"])("a connection that dies before the COMMIT of %s", async (table) => {
  const db = await createDatabase(TREE);
  const observer = duringBatch(
    async (tx) => {
      const { rows } = await tx.query("SELECT pg_backend_pid() AS pid");
      await db.query("SELECT pg_terminate_backend($1, 10000)", [rows[0].pid]);
    },
    (batch) => table in batch.deletedByTable,
  );
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, { observer }));
});

test.for(["public.notes", "public.projects"])("a COMMIT of %s whose answer is lost counts once", async (table) => {
  const db = await createDatabase(TREE);
  const relay = await openRelay(db);
  const observer = duringBatch(
    () => Object.assign(relay, { cutAtAnswer: "COMMIT\0" }),
    (batch) => table in batch.deletedByTable,
  );
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(relay, { observer }));
  expect(relay.cutAtAnswer).toBeUndefined();
  expect(relay.connections).toBeGreaterThan(1);
});
