import { expect, test } from "vitest";
import { drain, type Observer, plan } from "../../src/index.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase, type TestDatabase, until } from "../support/database.ts";
import { FAST, inEachShape, likeSql, tree } from "../support/fast-cascade.ts";
import { expectNoOrphans } from "../support/orphans.ts";
import { openRelay } from "../support/relay.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  drainAround,
  duringBatch,
  errorOf,
  expectLikeSql,
  expectRefusal,
  PROJECT,
  pointer,
  trigger,
} from "../support/twin.ts";

// With fastCascade the server checks no foreign key, so every test ends with a check of them all.

test("a table is read once for a chunk of the rows that it points at, and not once for each", async () => {
  stopClock();
  const db = await createDatabase(tree(300, 10) + below("notes", "flags", 0));
  let mostScans = 0;
  const observer: Observer = {
    async beforeCommit(tx) {
      const { rows } = await tx.query(
        "SELECT seq_scan + idx_scan AS n FROM pg_stat_xact_user_tables WHERE relname = 'flags'",
      );
      mostScans = Math.max(mostScans, Number(rows[0].n));
    },
  };
  // PostgreSQL counts a scan for each value of `= ANY`, so this table has no index to be scanned by.
  await db.query("DROP INDEX flags_note_id_idx");
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, { ...FAST, batchSize: 2_000, observer }), 2_000);
  expect(mostScans).toBeLessThan(100);
  await expectNoOrphans(db);
});

test("a small parent that the preflight refuses and the server accepts goes, as it does without fastCascade", async () => {
  const db = await createDatabase(`${tree(2, 1)}
    CREATE TABLE quotes (issue_id int REFERENCES issues ON DELETE CASCADE, quoted_id int REFERENCES issues);
    INSERT INTO quotes VALUES (1, 2)`);
  expect((await plan(db.pool, PROJECT, FAST)).status).toBe("refused");
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, { ...FAST, batchSize: 1_000 }), 1_000);
});

test("such a parent waits for a locked row, and is not refused over it", async () => {
  const db = await createDatabase(`${tree(2, 1)}
    CREATE TABLE quotes (issue_id int REFERENCES issues ON DELETE CASCADE, quoted_id int REFERENCES issues);
    INSERT INTO quotes VALUES (1, 2)`);
  const holder = await db.connect();
  await holder.query("BEGIN; SELECT FROM notes FOR UPDATE");
  const onWait = async () => void (await holder.query("ROLLBACK"));
  await drainAll(db, { ...FAST, batchSize: 1_000, observer: { onWait } });
  expect(await db.count("projects")).toBe(1);
});

/** Runs `sql`, and commits as soon as another session waits for it: well before that wait times out. */
async function commitOnceAwaited(db: TestDatabase, sql: string) {
  const client = await db.connect();
  await client.query(`BEGIN; ${sql}`);
  const committed = client.query(`DO $$ BEGIN
      WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))
      LOOP PERFORM pg_sleep(0.005); END LOOP;
    END $$; COMMIT`);
  return { committed };
}

for (const [write, sql, moreNotes] of [
  ["a note that is inserted", "INSERT INTO notes VALUES (-1, 2); INSERT INTO awards VALUES (-1, -1)", 1],
  ["an award that is inserted", "INSERT INTO awards VALUES (-1, 2)", 0],
  ["a note that is moved in", "UPDATE notes SET issue_id = 2 WHERE id = (SELECT max(id) FROM notes)", 1],
  ["a note that is moved out", "UPDATE notes SET issue_id = (SELECT max(id) FROM issues) WHERE id = 2", -1],
  ["a note that is updated", "UPDATE notes SET id = id WHERE id = 2", 0],
] as const) {
  inEachShape(`${write} while the batch waits is seen, whatever the default isolation`, "", async (db, notes) => {
    const twin = await db.twin();
    await twin.query(`${sql}; ${DELETE_PROJECT}`);
    const pool = db.openPool({ options: "-c default_transaction_isolation=repeatable\\ read" });
    const { committed } = await commitOnceAwaited(db, sql);
    const [{ deletedByTable }] = await Promise.all([drainAll({ pool }, FAST), committed]);
    expect(deletedByTable["public.notes"]).toBe(notes + moreNotes);
    expect(await db.contents()).toEqual(await twin.contents());
  });
}

inEachShape(
  "a protector that is inserted while the batch waits is seen",
  below("notes", "invoices", 0, "RESTRICT"),
  async (db) => {
    const { committed } = await commitOnceAwaited(db, "INSERT INTO invoices VALUES (1, 2)");
    const [error] = await Promise.all([errorOf(drainAll(db, FAST)), committed]);
    expect(error.code).toBe("protected");
  },
);

inEachShape("an insert below a row that the batch has deleted waits, and then fails", "", async (db) => {
  let insert: Promise<unknown> | undefined;
  const observer = duringBatch(
    async (tx) => {
      const gone = await tx.query(
        "SELECT min(n) AS id FROM generate_series(1, 50) n WHERE n NOT IN (SELECT id FROM notes)",
      );
      insert = db.query(`INSERT INTO awards VALUES (-1, ${gone.rows[0].id})`).catch((error) => error.code);
      await until(() => db.count("pg_stat_activity", `datname = '${db.name}' AND wait_event_type = 'Lock'`));
    },
    ({ deletedByTable }) => "public.notes" in deletedByTable,
  );
  await drainAll(db, { ...FAST, observer });
  expect(await insert).toBe("23503");
});

test("a foreign key that is added at any point of a batch is followed", async () => {
  const db = await createDatabase();
  const relay = await openRelay(db);
  for (let point = 0; point < 12; point++) {
    await db.query(
      `DROP TABLE IF EXISTS projects, issues, notes, awards, flags; ${tree(20, 2)} ${below("notes", "flags", 1, null)}`,
    );
    let dueAt = Number.POSITIVE_INFINITY;
    let isAdded = false;
    relay.before = async () => {
      if (isAdded || relay.roundTrips < dueAt) return;
      isAdded = await db
        .query(`SET LOCAL lock_timeout = 1; DELETE FROM flags WHERE note_id NOT IN (SELECT id FROM notes);
                ALTER TABLE flags ADD FOREIGN KEY (note_id) REFERENCES notes ON DELETE CASCADE`)
        .then(
          () => true,
          // The batch has written to the table, so the next round trip tries again.
          (error) => (error.code === "55P03" ? false : Promise.reject(error)),
        );
    };
    const afterCommit = () => {
      dueAt = Math.min(dueAt, relay.roundTrips + 1 + point);
    };
    // A reader's round trips would add the key a second time.
    await drainAll(relay, { ...FAST, readAhead: 0, observer: { afterCommit } });
    expect(isAdded).toBe(true);
    expect(await db.count("flags")).toBe(40);
    await expectNoOrphans(db);
  }
});

test("a RESTRICT key that is added halfway stops the drain", async () => {
  const db = await createDatabase(tree(20, 2));
  const error = await errorOf(drainAround(db, below("notes", "invoices", 1, "RESTRICT"), FAST));
  expect(error).toMatchObject({ kind: "failed", code: "protected" });
  await expectNoOrphans(db);
});

for (const action of ["RESTRICT", "NO ACTION", "NO ACTION DEFERRABLE INITIALLY DEFERRED"]) {
  const invoice = `${below("notes", "invoices", 0, action)} INSERT INTO invoices VALUES (1, 2);`;
  inEachShape(`${action} protects its row`, invoice, async (db) => {
    expect((await expectRefusal(db, () => drainAll(db, FAST))).code).toBe("protected");
  });
}

inEachShape(
  "a NO ACTION row that is doomed itself protects nothing",
  `${below("issues", "invoices", 1)} ${pointer("invoices", "note_id", "notes", "NO ACTION", "(SELECT min(id) FROM notes n WHERE n.issue_id = invoices.issue_id)")}`,
  (db) => likeSql(db),
);

/** Each note has a pin, which falls back on the note `fallback`. */
const pins = (fallback: number) =>
  `${below("notes", "pins", 1, "SET DEFAULT")} ALTER TABLE pins ALTER note_id SET DEFAULT ${fallback};`;
const SPARE_NOTE = "INSERT INTO notes VALUES (0, NULL);";

inEachShape("SET DEFAULT hands rows to a row that stays", pins(0) + SPARE_NOTE, (db) => likeSql(db));

for (const [row, fallback] of [
  ["a missing row", 0],
  ["a doomed row", 1],
] as const)
  inEachShape(`SET DEFAULT to ${row} is refused`, pins(fallback), (db) => expectRefusal(db, () => drainAll(db, FAST)));

test("SET DEFAULT to a row that goes after the preflight stops the drain", async () => {
  const db = await createDatabase(tree(20, 2) + pins(0) + SPARE_NOTE);
  const error = await errorOf(
    drainAround(db, "DELETE FROM pins WHERE note_id = 0; DELETE FROM notes WHERE id = 0", FAST),
  );
  expect(error.kind).toBe("failed");
  await expectNoOrphans(db);
});

inEachShape(
  "a deferred unique constraint still checks what SET DEFAULT writes",
  `${pins(0)} ${SPARE_NOTE} ALTER TABLE pins ADD UNIQUE (note_id) DEFERRABLE INITIALLY DEFERRED`,
  async (db) => {
    await errorOf(drainAll(db, FAST));
    expect(await db.count("pins", "note_id = 0")).toBeLessThanOrEqual(1);
  },
);

inEachShape(
  "what SET NULL writes still fires UPDATE triggers and ON UPDATE actions",
  `${below("notes", "pins", 1, "SET NULL")} ALTER TABLE pins ADD UNIQUE (note_id), ADD is_touched boolean;
   CREATE TABLE labels (note_id int REFERENCES pins (note_id) ON UPDATE CASCADE); INSERT INTO labels VALUES (2);
   ${trigger("touch", "BEFORE UPDATE ON pins", "NEW.is_touched = true; RETURN NEW")}`,
  (db) => likeSql(db),
);

test("a role that may not turn the triggers off is refused, with the GRANT that lets it", async () => {
  const db = await createDatabase(tree(20, 2));
  const role = await db.createRole();
  await db.query(`GRANT ALL ON ALL TABLES IN SCHEMA public TO ${role.name}`);
  const { message } = await expectRefusal(db, () => drainAll(role, FAST));
  expect(message).toContain("session_replication_role");

  const [{ hasGrant }] = await db.query(`SELECT current_setting('server_version_num')::int >= 150000 AS "hasGrant"`);
  const [grant] =
    message.match(new RegExp(`GRANT SET ON PARAMETER session_replication_role TO "?${role.name}"?`)) ?? [];
  expect(grant !== undefined, message).toBe(hasGrant);
  if (!grant) return;
  await db.query(grant);
  // The grant is the server's, not this database's, and would keep the role from being dropped.
  await drainAll(role, FAST).finally(() =>
    db.query(`REVOKE SET ON PARAMETER session_replication_role FROM ${role.name}`),
  );
  expect(await db.count("notes")).toBe(40);
  await expectNoOrphans(db);
});

inEachShape("logical decoding sees every row go", "", async (db) => {
  const client = await db.connect();
  await client.query("SELECT pg_create_logical_replication_slot($1, 'test_decoding', temporary => true)", [db.name]);
  const { deletedByTable } = await drainAll(db, FAST);
  await client.query("SELECT pg_logical_emit_message(true, 'flush', '')");
  const { rows } = await client.query(
    `SELECT substring(data FROM '^table (.*?): DELETE') AS table, count(*)::int
     FROM pg_logical_slot_get_changes($1, NULL, NULL, 'only-local', '1') WHERE data ~ '^table' GROUP BY 1`,
    [db.name],
  );
  await client.end();
  expect(Object.keys(deletedByTable)).toHaveLength(4);
  expect(Object.fromEntries(rows.map(({ table, count }) => [table, count]))).toEqual(deletedByTable);
});

inEachShape("the caller's observer and connection are left as origin", "", async (db) => {
  const pool = db.openPool({ max: 1 });
  const roles = new Set<string>();
  const note = async (client: Pick<typeof pool, "query">) =>
    void roles.add((await client.query("SHOW session_replication_role")).rows[0].session_replication_role);
  await drain(pool, PROJECT, { ...FAST, batchSize: 20, observer: { beforeCommit: note } });
  await note(pool);
  expect([...roles]).toEqual(["origin"]);
});
