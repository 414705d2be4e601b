import { expect, test } from "vitest";
import { drainSlice } from "../../src/drain/drain.ts";
import type { Batch, Config } from "../../src/index.ts";
import { createDatabase, until } from "../support/database.ts";
import {
  below,
  drainAll,
  duringBatch,
  engineOn,
  errorOf,
  PROJECT,
  PROJECTS,
  pointer,
  trigger,
} from "../support/twin.ts";

// A BEFORE trigger that returns NULL keeps its row without an error, and a native cascade then spares all below it.
const keep = (table: string, which: string) =>
  trigger("keep", `BEFORE DELETE ON ${table}`, `IF ${which} THEN RETURN NULL; END IF; RETURN OLD`);
const allowTriggers = ["*"];
const LINKED = { links: [{ from: "notes.issue_id", to: "issues.id" }] };

test.for<[string, notesEach: number, action: string | null, Config]>([
  ["a heavy row", 50, "CASCADE", {}],
  ["a row above a hook", 2, "CASCADE", { hooks: { notes: { beforeDelete() {} } } }],
  ["a row above a link", 2, null, LINKED],
  ["a row above a followed key", 2, "RESTRICT", { follow: ["notes.issue_id"] }],
])("%s that a trigger keeps loses none of its children", async ([, notesEach, action, config]) => {
  const db = await createDatabase(
    PROJECTS +
      below("projects", "issues", 12) +
      below("issues", "notes", notesEach, action) +
      keep("issues", "OLD.id = 7"),
  );
  const error = await errorOf(drainAll(db, { allowTriggers, ...config }));
  expect(error).toMatchObject({ code: "delete_rejected", message: expect.stringContaining("keeps the row") });
  expect(await db.count("notes", "issue_id = 7")).toBe(notesEach);
  expect(await db.count("projects")).toBe(2);
});

test("nor does one halfway down a deep chain", async () => {
  const db = await createDatabase(`${PROJECTS}
    CREATE TABLE nodes (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE,
                        parent_id int REFERENCES nodes ON DELETE CASCADE);
    CREATE INDEX ON nodes (project_id); CREATE INDEX ON nodes (parent_id);
    INSERT INTO nodes SELECT n, CASE n WHEN 1 THEN 1 END, nullif(n - 1, 0) FROM generate_series(1, 80) n;
    ${keep("nodes", "OLD.id = 5")}`);
  expect((await errorOf(drainAll(db, { allowTriggers }))).code).toBe("delete_rejected");
  expect(await db.count("nodes")).toBe(80);
});

test("nor does one whose children would go first, as holders of another key", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 1)} ${below("issues", "notes", 50)}
    ${pointer("notes", "project_id", "projects", "SET NULL", "issue_id")}
    ${trigger("touch", "BEFORE UPDATE ON notes", "RETURN NEW")} ${keep("issues", "true")}`);
  expect((await errorOf(drainAll(db, { allowTriggers }))).code).toBe("delete_rejected");
  expect(await db.count("notes")).toBe(100);
});

test.for(["issues", "projects"])("a hold on one of the %s stops the next batch of a drain under way", async (table) => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 1)} ${below("issues", "notes", 200)}
    ALTER TABLE ${table} ADD is_held boolean; ${keep(table, "OLD.is_held")}`);
  let deletedAtHold = 0;
  const observer = duringBatch(async (tx) => {
    await tx.query(`UPDATE ${table} SET is_held = true`);
    deletedAtHold = 400 - (await tx.query("SELECT FROM notes")).rows.length;
  });
  const error = await errorOf(drainAll(db, { allowTriggers: [`${table}.keep`], observer, budget: { rows: 1_000 } }));
  expect(error).toMatchObject({ kind: "failed", code: "delete_rejected", progress: { partial: true } });
  expect(await db.count("notes")).toBe(400 - deletedAtHold);
});

test("a heavy row whose rehearsal meets a lock holds up no other", async () => {
  const db = await createDatabase(
    PROJECTS + below("projects", "issues", 2) + below("issues", "notes", 50) + keep("issues", "false"),
  );
  const writer = await db.hold("INSERT INTO notes VALUES (0, 1)");
  const draining = drainSlice(engineOn(db, { allowTriggers }), PROJECT);
  await until(async () => (await db.count("issues", "id = 2")) === 0);
  await writer.commit();
  expect(await draining).toMatchObject({ status: "completed", deletedByTable: { "public.notes": 101 } });
});

test("a row is rehearsed whole and once, however often the drain's own batches update it", async () => {
  const whole = `PERFORM nextval('asked');
    IF OLD.notes NOT IN (0, 200) THEN RAISE 'the ledger does not balance'; END IF; RETURN OLD`;
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 1)} ${below("issues", "notes", 200)}
    CREATE SEQUENCE asked; ALTER TABLE issues ADD notes int DEFAULT 200; ${trigger("whole", "BEFORE DELETE ON issues", whole)}
    ${trigger("recount", "AFTER DELETE ON notes", "UPDATE issues SET notes = notes - 1 WHERE id = OLD.issue_id; RETURN NULL")}`);
  let askedHalfway: unknown;
  let gone = 0;
  const isHalfway = ({ deletedByTable }: Batch) => {
    gone += deletedByTable["public.notes"] ?? 0;
    return gone > 150;
  };
  const observer = duringBatch(async () => {
    askedHalfway = (await db.query("SELECT last_value::int FROM asked"))[0]?.last_value;
  }, isHalfway);
  expect((await drainAll(db, { allowTriggers, observer })).deletedByTable["public.notes"]).toBe(200);
  expect(askedHalfway).toBe(1);
});

test.for<[string, action: string | null, demand: string, Config]>([
  ["a link", null, "EXISTS (SELECT FROM notes WHERE issue_id = OLD.id)", LINKED],
  [
    "a hook",
    "CASCADE",
    "current_setting('app.purge', true) IS DISTINCT FROM 'on'",
    { hooks: { issues: { beforeDelete: (_, tx) => tx.query("SET LOCAL app.purge = 'on'") } } },
  ],
])("a trigger that raises until %s has acted is no hold", async ([, action, demand, config]) => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 1)} ${below("issues", "notes", 50, action)}
    ${trigger("guard", "BEFORE DELETE ON issues", `IF ${demand} THEN RAISE 'not yet'; END IF; RETURN OLD`)}`);
  expect((await drainAll(db, { allowTriggers, ...config })).deletedByTable["public.issues"]).toBe(1);
});

test("a hold that comes too late to be seen fails the drain as partial", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 1)} ${below("issues", "notes", 50)}
    CREATE TABLE holds (id int); ${keep("issues", "OLD.id IN (TABLE holds)")}`);
  const observer = duringBatch(() => db.query("INSERT INTO holds VALUES (1)"));
  const error = await errorOf(drainAll(db, { allowTriggers, observer }));
  expect(error).toMatchObject({ code: "delete_rejected", progress: { partial: true } });
});

test("a trigger that updates the row above it is no hold", async () => {
  const count = "UPDATE nodes SET children = children - 1 WHERE id = OLD.parent_id; RETURN OLD";
  const db = await createDatabase(`${PROJECTS}
    CREATE TABLE nodes (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE,
                        parent_id int REFERENCES nodes ON DELETE CASCADE, children int DEFAULT 1);
    CREATE INDEX ON nodes (project_id); CREATE INDEX ON nodes (parent_id);
    INSERT INTO nodes SELECT n, CASE n WHEN 1 THEN 1 END, nullif(n - 1, 0) FROM generate_series(40, 1, -1) n;
    ${trigger("recount", "BEFORE DELETE ON nodes", count)}`);
  expect((await drainAll(db, { allowTriggers })).deletedByTable["public.nodes"]).toBe(40);
});

test.for<[string, Config]>([
  ["by the server", {}],
  ["leaves first", LINKED],
])("more kept rows than a batch, deleted %s, end the drain", async ([, config]) => {
  const db = await createDatabase(
    PROJECTS + below("projects", "issues", 30) + below("issues", "notes", 0, null) + keep("issues", "true"),
  );
  expect((await errorOf(drainAll(db, { allowTriggers, ...config }))).code).toBe("rows_remain");
});

test("a linked row with nothing below it may be kept", async () => {
  const db = await createDatabase(
    PROJECTS + below("projects", "issues", 30) + below("issues", "notes", 1, null) + keep("notes", "OLD.id = 7"),
  );
  const { deletedByTable } = await drainAll(db, { allowTriggers, ...LINKED });
  expect(deletedByTable).toEqual({ "public.projects": 1, "public.issues": 30, "public.notes": 29 });
});
