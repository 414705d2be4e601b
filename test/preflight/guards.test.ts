import { expect, test } from "vitest";
import { plan } from "../../src/library/plan.ts";
import { Preflight } from "../../src/preflight/preflight.ts";
import { startPreflight } from "../../src/preflight/state.ts";
import { parentRoot } from "../../src/rows/root.ts";
import { createDatabase } from "../support/database.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  engineOn,
  expectLikeSql,
  expectRefusal,
  PROJECT,
  PROJECTS,
  pointer,
  trigger,
} from "../support/twin.ts";

const onlyByCascade = (table: string) =>
  trigger(
    "only_by_cascade",
    `BEFORE DELETE ON ${table}`,
    "IF pg_trigger_depth() < 2 THEN RAISE 'No'; END IF; RETURN OLD",
  );
const ACCEPTED = { allowTriggers: ["*"] };

test("a guarded row that the application deletes during the preflight refuses nothing", async () => {
  const db = await createDatabase(
    PROJECTS + below("projects", "teams", 2) + below("teams", "members", 1) + onlyByCascade("members"),
  );
  const engine = engineOn(db, ACCEPTED);
  const schema = await engine.schema({ table: ["projects"] });
  const state = startPreflight();
  const preflight = new Preflight(engine.db, schema, parentRoot(schema, { id: "1" }), state);
  while (!(await preflight.step())) await db.query("DELETE FROM teams WHERE id = 2");
  expect(state.guards.objections).toHaveLength(2);
  expect(state.findings).toEqual([]);
});

test.for([
  [1, 2],
  [2, 1],
])("a harmless trigger on partition %i does not hide a veto on partition %i", async ([harmless, held]) => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "files", 30)}
    CREATE TABLE events (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE) PARTITION BY RANGE (id);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (1) TO (40);
    CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM (40) TO (80);
    CREATE INDEX ON events (project_id); INSERT INTO events SELECT n, 1 FROM generate_series(1, 79) n;
    ${trigger("harmless", `AFTER DELETE ON events_${harmless}`, "RETURN NULL")}
    ${trigger("legal_hold", `BEFORE DELETE ON events_${held}`, "IF OLD.id IN (39, 79) THEN RAISE 'No'; END IF; RETURN OLD")}`);
  expect((await expectRefusal(db, () => drainAll(db, ACCEPTED))).message).toContain("legal_hold");
});

test("a slow lookup below a guarded row does not fail the plan", async () => {
  const db = await createDatabase(
    PROJECTS + below("projects", "members", 1) + below("members", "notes", 1, null) + onlyByCascade("members"),
  );
  const links = [{ from: "notes.member_id", to: "members.id", where: "(SELECT true FROM pg_sleep(0.8))" }];
  expect(await plan(db.pool, PROJECT, { ...ACCEPTED, links })).toMatchObject({ status: "ready" });
});

test.for([
  ["only for another parent", "CASE project_id WHEN 2 THEN 4 END"],
  ["to rows that stay", "4"],
])("guarded rows with a key %s do not keep follow from deleting below it", async ([, role]) => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "files", 30)}
    ${below("projects", "teams", 2, "NO ACTION")} ${below("teams", "roles", 1)} ${below("projects", "members", 1)}
    ${pointer("members", "role_id", "roles", "RESTRICT", role)} ${onlyByCascade("members")}`);
  await expectLikeSql(db, `DELETE FROM teams WHERE project_id = 1; ${DELETE_PROJECT}`, () =>
    drainAll(db, { ...ACCEPTED, follow: ["teams.project_id"] }),
  );
});

test("guarded rows that other doomed rows protect go with the parent", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "members", 2)} ${below("projects", "badges", 30)}
    ${pointer("badges", "member_id", "members", "NO ACTION", "project_id * 2")} ${onlyByCascade("members")}`);
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, ACCEPTED));
});

test("too many guarded rows are refused at the start also where follow deletes below them", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "members", 30)}
    ${below("members", "badges", 25, "NO ACTION")} ${onlyByCascade("members")}`);
  const { code } = await expectRefusal(db, () => drainAll(db, { ...ACCEPTED, follow: ["badges.member_id"] }));
  expect(code).toBe("cascade_only");
});

const onlyWithProject = trigger(
  "only_with_project",
  "AFTER DELETE ON members",
  "IF EXISTS (SELECT FROM projects WHERE id = OLD.project_id) THEN RAISE 'No'; END IF; RETURN NULL",
);

test("a row whose AFTER trigger waits for the parent goes with it, and with what follow deletes below it", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "files", 30)} ${below("projects", "members", 2)}
    ${below("members", "badges", 1, "NO ACTION")} ${onlyWithProject}`);
  await expectLikeSql(db, `DELETE FROM badges WHERE id <= 2; ${DELETE_PROJECT}`, () =>
    drainAll(db, { ...ACCEPTED, follow: ["badges.member_id"] }),
  );
});

test("an AFTER trigger is rehearsed on a row that only a link makes heavy", async () => {
  const db =
    await createDatabase(`${PROJECTS} ${below("projects", "members", 1, null)} ${below("members", "notes", 30, null)}
    ${trigger("legal_hold", "AFTER DELETE ON members", "RAISE 'No'")}`);
  const links = [
    { from: "members.project_id", to: "projects.id" },
    { from: "notes.member_id", to: "members.id" },
  ];
  expect((await expectRefusal(db, () => drainAll(db, { ...ACCEPTED, links }))).message).toContain("legal_hold");
});
