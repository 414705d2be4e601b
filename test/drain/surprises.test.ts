import { describe, expect, test } from "vitest";
import { drain } from "../../src/index.ts";
import { planDrain } from "../../src/plan/drain.ts";
import { DELETE_EXPIRED, expire, jobs } from "../retention/support.ts";
import { createDatabase } from "../support/database.ts";
import { expectNoOrphans } from "../support/orphans.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  drainAround,
  engineOn,
  errorOf,
  expectLikeSql,
  expectRefusal,
  PROJECT,
  PROJECTS,
  trigger,
} from "../support/twin.ts";

const tree = (issues: number) => PROJECTS + below("projects", "issues", issues) + below("issues", "notes", 3);
const SIZES = [
  ["a small parent", 2],
  ["a large parent", 30],
] as const;

describe("in a session whose session_replication_role is replica, where no foreign key acts", () => {
  const AS_REPLICA = { options: "-c session_replication_role=replica" };

  test.for(SIZES)("%s ends as it would in any other", async ([, issues]) => {
    const db = await createDatabase(`${tree(issues)} ${below("issues", "bookmarks", 1, "SET NULL")}
      CREATE TABLE totals AS SELECT 0 AS gone;
      ${trigger("tally", "AFTER DELETE ON issues", "UPDATE totals SET gone = gone + 1; RETURN NULL")}
      ${trigger("on_replicas", "BEFORE DELETE ON notes", "RAISE 'This is a replica'")}
      ALTER TABLE notes ENABLE REPLICA TRIGGER on_replicas`);
    const pool = db.openPool({ ...AS_REPLICA, max: 1 });
    await expectLikeSql(db, DELETE_PROJECT, () => drainAll({ pool }, { allowTriggers: ["issues.tally"] }));
    await expectNoOrphans(db);
    expect((await pool.query("SHOW session_replication_role")).rows).toEqual([{ session_replication_role: "replica" }]);
  });

  test.for(SIZES)("%s is still protected", async ([, issues]) => {
    const db = await createDatabase(tree(issues) + below("issues", "invoices", 1, "RESTRICT"));
    const error = await expectRefusal(db, () => drainAll({ pool: db.openPool(AS_REPLICA) }));
    expect(error.code).toBe("protected");
  });

  test("retention still cascades", async () => {
    const db = await createDatabase(jobs() + below("jobs", "steps", 2));
    await expectLikeSql(db, DELETE_EXPIRED, () => expire({ pool: db.openPool(AS_REPLICA) }));
  });

  test.for(SIZES)("%s is refused to a role that may not change that", async ([, issues]) => {
    const db = await createDatabase(tree(issues));
    const role = await db.createRole();
    await db.query(`GRANT ALL ON ALL TABLES IN SCHEMA public TO ${role.name};
                    ALTER ROLE ${role.name} SET session_replication_role = replica`);
    expect((await expectRefusal(db, () => drainAll(role))).message).toContain("session_replication_role");
  });
});

test.for([
  ["its table's first", ""],
  ["one of several", "CREATE RULE earlier AS ON INSERT TO notes DO ALSO NOTIFY notes;"],
])("a rule that is created halfway stops the drain before it has rewritten a batch (%s)", async ([, earlier]) => {
  const db = await createDatabase(`${tree(30)} ${earlier} CREATE TABLE copies (id int)`);
  const rule = `CREATE RULE copy AS ON DELETE TO notes DO ALSO INSERT INTO copies VALUES (OLD.id);
                CREATE TABLE kept AS TABLE notes`;
  expect(await errorOf(drainAround(db, rule))).toMatchObject({ kind: "failed", code: "rule" });
  expect(await db.count("copies")).toBe(0);
  expect(await db.count("notes")).toBe(await db.count("kept"));
});

test.for([
  {},
  { format: 1 },
  { format: 2 },
  { format: 1, leftovers: [] },
  { format: 2, leftovers: [] },
  { format: 1, descent: {}, leftovers: [] },
  { format: 1, descent: null, leftovers: [] },
])("the state %j is not taken for that of a finished drain", async (state) => {
  const db = await createDatabase(tree(2));
  expect((await expectRefusal(db, () => drain(db.pool, PROJECT, { state }), "usage")).code).toBe("invalid_state");
});

test.for([
  ["(tenant, id)", true],
  ["(tenant)", true],
  ["(tenant, id, issue_id)", true],
  ["(tenant, issue_id)", false],
  ["(issue_id, tenant)", false],
  ["(issue_id)", false],
] as const)(
  "an index on %s for a foreign key (tenant, issue_id): missing_index is %s",
  async ([columns, isMissing]) => {
    const db = await createDatabase(`
    CREATE TABLE issues (tenant int, id int, PRIMARY KEY (tenant, id));
    CREATE TABLE notes (tenant int, id int, issue_id int, FOREIGN KEY (tenant, issue_id) REFERENCES issues ON DELETE CASCADE);
    CREATE INDEX ON notes ${columns};
    INSERT INTO issues SELECT 1, generate_series(1, 200);
    INSERT INTO notes SELECT 1, n, 1 + n % 200 FROM generate_series(1, 2000) n`);
    const engine = engineOn(db);
    const { findings } = await planDrain(engine.db, await engine.schema({ table: ["issues"] }));
    const remedies = findings.filter(({ code }) => code === "missing_index").map(({ remedy }) => remedy);
    expect(remedies).toEqual(isMissing ? [expect.stringContaining("(tenant, issue_id)")] : []);
  },
);
