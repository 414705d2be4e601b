import { describe, expect, test } from "vitest";
import { stopClock } from "../support/clock.ts";
import { createDatabase } from "../support/database.ts";
import { expectNoOrphans } from "../support/orphans.ts";
import { below, drainAll, errorOf, expectRefusal, PROJECTS, pointer, testCases, trigger } from "../support/twin.ts";

const TREE = PROJECTS + below("projects", "issues", 20) + below("issues", "notes", 2);
const onIssues = (body: string) => trigger("check_issue", "BEFORE DELETE ON issues", `${body}; RETURN OLD`);
const HOLD = onIssues("IF EXISTS (SELECT FROM notes WHERE issue_id = OLD.id AND id = 9) THEN RETURN NULL; END IF");
const HAND_OVER = onIssues("UPDATE notes SET issue_id = 40 WHERE issue_id = OLD.id");
const ARCHIVE = `CREATE TABLE archive (id int);${onIssues("INSERT INTO archive SELECT id FROM notes WHERE issue_id = OLD.id")}`;
const CHECKED = `${pointer("notes", "other_id", "issues", "SET NULL", "NULL")} ALTER TABLE notes ADD CHECK (other_id > 0);`;
const HOOK = { hooks: { notes: { columns: ["id"], beforeDelete() {} } } };
const SLUGS = `
  ALTER TABLE issues ADD slug text UNIQUE;
  UPDATE issues SET slug = 's' || id;
  CREATE TABLE pins (id int PRIMARY KEY, slug text REFERENCES issues (slug) ON UPDATE CASCADE ON DELETE SET NULL);
  CREATE INDEX ON pins (slug);
  INSERT INTO pins VALUES (1, 's3');`;

describe.each([false, true])("with fastCascade %s", (fastCascade) => {
  const options = { fastCascade, allowTriggers: ["issues.check_issue"] };
  const onNotes = { fastCascade, allowTriggers: ["notes.check_note"] };

  testCases({
    "a BEFORE trigger keeps a row because of its child": { schema: TREE + HOLD, options },
    "a BEFORE trigger hands the children to another parent": { schema: TREE + HAND_OVER, options },
    "a BEFORE trigger hands over children that have a checked SET NULL": {
      schema: TREE + CHECKED + HAND_OVER,
      options,
    },
    "a BEFORE trigger copies the children": { schema: TREE + ARCHIVE, options },
    "a BEFORE trigger copies children that have a hook": { schema: TREE + ARCHIVE, options: { ...options, ...HOOK } },
    "a trigger renames a doomed row that others point at": {
      schema: `${TREE + SLUGS}${trigger("check_note", "AFTER DELETE ON notes", "UPDATE issues SET slug = slug || 'x' WHERE id = OLD.issue_id; RETURN NULL")}`,
      options: onNotes,
    },
    "a trigger updates a linked row that has no key": {
      schema: `${TREE}
        CREATE TABLE stats AS SELECT id AS issue_id, 2 AS n FROM issues;
        CREATE UNIQUE INDEX ON stats (issue_id);
        CREATE TABLE marks AS SELECT id, id AS stat_issue FROM issues;
        CREATE INDEX ON marks (stat_issue);
        ${trigger("tally", "AFTER DELETE ON marks", "UPDATE stats SET n = n - 1 WHERE issue_id = OLD.stat_issue; RETURN NULL")}`,
      options: {
        fastCascade,
        allowTriggers: ["marks.tally"],
        links: [
          { from: "stats.issue_id", to: "issues.id" },
          { from: "marks.stat_issue", to: "stats.issue_id" },
        ],
      },
      sql: "DELETE FROM marks WHERE id <= 20; DELETE FROM stats WHERE issue_id <= 20; DELETE FROM projects WHERE id = 1",
    },
  });

  test.each([
    ["keeps their parent", HOLD],
    ["hands them to another parent", HAND_OVER],
  ])("children with a hook stay when a trigger %s", async (_, sql) => {
    const db = await createDatabase(TREE + sql);
    const error = await errorOf(drainAll(db, { ...options, ...HOOK }));
    expect(error.code).toBe("delete_rejected");
    expect(await db.query("SELECT id FROM notes WHERE issue_id = 5 ORDER BY id")).toEqual([{ id: 9 }, { id: 10 }]);
  });

  test("a kept row is noticed above a row that joins a batch", async () => {
    const db = await createDatabase(
      PROJECTS +
        below("projects", "labels", 30) +
        below("projects", "issues", 2) +
        below("issues", "notes", 50) +
        pointer("notes", "label_id", "labels", "SET NULL", "CASE id WHEN 1 THEN 1 END") +
        `ALTER TABLE notes ADD CHECK (label_id > 0);${onIssues("IF OLD.id = 1 THEN RETURN NULL; END IF")}`,
    );
    expect((await expectRefusal(db, () => drainAll(db, options))).code).toBe("delete_rejected");
  });

  test("a guard that raises in another function is weighed before the first row goes", async () => {
    const db = await createDatabase(`${PROJECTS + below("projects", "issues", 60)}
      CREATE FUNCTION refuse() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'only by cascade'; END $$;
      ${onIssues("IF OLD.id > 10 AND pg_trigger_depth() < 2 THEN PERFORM refuse(); END IF")}`);
    expect((await expectRefusal(db, () => drainAll(db, options))).code).toBe("cascade_only");
  });

  test("a partition that is attached during a batch leaves no orphans", async () => {
    const db =
      await createDatabase(`${PROJECTS + below("projects", "issues", 3) + below("issues", "pins", 1, "SET NULL")}
      CREATE TABLE events (issue_id int REFERENCES issues ON DELETE CASCADE, day int) PARTITION BY LIST (day);
      CREATE INDEX ON events (issue_id);
      CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
      CREATE TABLE events_2 (LIKE events);
      INSERT INTO events_2 VALUES (1, 2), (4, 2);`);
    const pool = db.openPool();
    let attached: Promise<unknown> | undefined;
    pool.on("connect", (client) => {
      const send = client.query.bind(client);
      client.query = (pipeline, ...rest) => {
        if (attached || !pipeline.texts?.some((text) => /^\s*DELETE FROM (ONLY )?public\.(issues|projects)/.test(text)))
          return send(pipeline, ...rest);
        attached = db.query("ALTER TABLE events ATTACH PARTITION events_2 FOR VALUES IN (2)");
        void attached.then(() => send(pipeline, ...rest));
        return pipeline;
      };
    });
    await drainAll({ pool }, { fastCascade });
    expect(attached).toBeDefined();
    expect(await db.query("SELECT issue_id FROM events")).toEqual([{ issue_id: 4 }]);
    await expectNoOrphans(db);
  });
});

test("several SET NULL foreign keys of one row do not turn fastCascade off", async () => {
  stopClock();
  const columns = ["created_by", "updated_by", "owned_by"];
  const db = await createDatabase(`${PROJECTS + below("projects", "users", 30)}
    CREATE TABLE docs AS SELECT generate_series(1, 30) AS id;
    ${columns.map((column) => pointer("docs", column, "users", "SET NULL", "id")).join("")}`);
  const notices: string[] = [];
  await drainAll(db, { fastCascade: true, observer: { onNotice: ({ code }) => notices.push(code) } });
  expect(notices).toEqual([]);
  await expectNoOrphans(db);
});

test("a batch that goes through only without fastCascade names the table that then does without it", async () => {
  // It objects once, halfway through the drain: a sequence does not roll back.
  const objects = `IF (SELECT count(*) FROM issues) < 45 THEN IF nextval('calls') = 1 THEN RAISE 'not yet'; END IF; END IF`;
  const db = await createDatabase(`${PROJECTS + below("projects", "issues", 30) + below("issues", "notes", 2)}
    CREATE SEQUENCE calls; ${trigger("picky", "AFTER DELETE ON notes", `${objects}; RETURN NULL`)}
    ALTER TABLE notes ENABLE ALWAYS TRIGGER picky`);
  const notices: string[] = [];
  const observer = { onNotice: ({ problem }) => notices.push(problem) };
  await drainAll(db, { fastCascade: true, batchSize: 20, allowTriggers: ["*"], observer });
  expect(notices).toContainEqual(
    expect.stringMatching(/not yet.*, so batches on public\.issues do without it for the rest of this slice\.$/),
  );
  await expectNoOrphans(db);
});

test.for([
  ["inserts", "INSERT INTO logs VALUES (-OLD.id, OLD.issue_id)"],
  ["repoints", "UPDATE logs SET issue_id = OLD.issue_id WHERE id = 40"],
])("fastCascade leaves no orphan where a trigger %s a row in a table that it has been through", async ([, write]) => {
  const whileIssueIsThere = `IF EXISTS (SELECT FROM issues WHERE id = OLD.issue_id) THEN ${write}; END IF; RETURN NULL`;
  const db = await createDatabase(`${TREE + below("issues", "logs", 1)}
    ${trigger("log", "AFTER DELETE ON notes", whileIssueIsThere)} ALTER TABLE notes ENABLE ALWAYS TRIGGER log`);
  await drainAll(db, { fastCascade: true, allowTriggers: ["*"] });
  await expectNoOrphans(db);
});
