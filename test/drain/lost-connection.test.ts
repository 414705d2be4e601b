import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { below, DELETE_PROJECT, drainAll, duringBatch, expectLikeSql, PROJECTS, trigger } from "../support/twin.ts";

const TREE = PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 30);

/** A pool whose connections pass through a relay, which can lose the answer to the next COMMIT. */
async function relayTo(db: TestDatabase) {
  const target = new URL(db.url);
  const relay = { losesNextCommit: false, lost: 0 };
  const server = createServer((client) => {
    const upstream = connect(Number(target.port || 5432), target.hostname);
    client.setNoDelay().pipe(upstream.setNoDelay());
    upstream.on("data", (answer) => {
      if (!relay.losesNextCommit || !answer.includes("COMMIT\0")) return void client.write(answer);
      Object.assign(relay, { losesNextCommit: false, lost: relay.lost + 1 });
      upstream.destroy();
    });
    upstream.on("error", () => {}).on("close", () => client.destroy());
    client.on("error", () => {}).on("close", () => upstream.destroy());
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const pool = new pg.Pool({ connectionString: Object.assign(new URL(db.url), { host }).href }).on("error", () => {});
  onTestFinished(() => pool.end().then(() => void server.close()));
  return Object.assign(relay, { pool });
}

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
  const relay = await relayTo(db);
  const observer = duringBatch(
    () => Object.assign(relay, { losesNextCommit: true }),
    (batch) => table in batch.deletedByTable,
  );
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(relay, { observer }));
  expect(relay.lost).toBe(1);
});
