import { expect, test } from "vitest";
import { type Config, drain, type Finding } from "../../src/index.ts";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { below, drainAll, errorOf, expectRefusal, PROJECT, PROJECTS, pointer, trigger } from "../support/twin.ts";

const TREE = PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 20);
const visits = (action: string) => TREE + below("issues", "visits", 10, action);
const VETO = trigger("veto", "BEFORE DELETE ON projects", "RAISE 'projects are forever'");

/** Does what the findings say: runs their SQL, and gives the settings that they print. */
async function applyRemedies(db: TestDatabase, findings: readonly Finding[]): Promise<Config> {
  const settings: Record<string, string[]> = {};
  for (const { remedy } of findings) {
    for (const [statement] of remedy.matchAll(/(ALTER|GRANT|CREATE) .*?;/g)) await db.query(statement);
    const [, name, list] = remedy.match(/"(follow|allowTriggers)": (\[.*\])/) ?? [];
    if (name && list) settings[name] = [...(settings[name] ?? []), ...JSON.parse(list)];
  }
  return settings;
}

test.for<[string, string, string, RegExp]>([
  ["a protector of the parent", TREE + below("projects", "invoices", 1, "RESTRICT"), "protected", /public.projects 1/],
  [
    "a protector of the very last row",
    `${TREE} ${below("notes", "invoices", 0, "NO ACTION")} INSERT INTO invoices VALUES (1, 60)`,
    "protected",
    /public.invoices.note_id .* public.notes 60/,
  ],
  [
    "protectors of protectors",
    TREE +
      below("issues", "invoices", 1, "RESTRICT") +
      below("invoices", "items", 1) +
      below("items", "refunds", 1, "RESTRICT"),
    "protected",
    /"follow": \["invoices.issue_id", "refunds.item_id"\]/,
  ],
  [
    "a protector with a quoted, composite, deferred key",
    `${TREE} ALTER TABLE issues ADD UNIQUE (id, project_id); CREATE SCHEMA "A.b";
     CREATE TABLE "A.b"."Bill" ("Issue" int, "order" int,
       FOREIGN KEY ("Issue", "order") REFERENCES issues (id, project_id) DEFERRABLE INITIALLY DEFERRED);
     INSERT INTO "A.b"."Bill" VALUES (3, 1)`,
    "protected",
    /A.b.Bill.Issue,order/,
  ],
  [
    "SET NULL on NOT NULL",
    `${visits("SET NULL")} ALTER TABLE visits ALTER issue_id SET NOT NULL`,
    "update_fails",
    /not-null/,
  ],
  [
    "SET NULL against a CHECK on one row",
    `${visits("SET NULL")} ALTER TABLE visits ADD CONSTRAINT known CHECK (issue_id IS NOT NULL OR id <> 30)`,
    "update_fails",
    /known/,
  ],
  [
    "two SET NULLs that a CHECK accepts only one at a time",
    `${visits("SET NULL")} ${pointer("visits", "came_from", "issues", "SET NULL", "issue_id")}
     ALTER TABLE visits ADD CONSTRAINT either CHECK (coalesce(issue_id, came_from) IS NOT NULL)`,
    "update_fails",
    /either/,
  ],
  [
    "SET NULL against a NOT NULL domain",
    `${visits("SET NULL")} CREATE DOMAIN required AS int NOT NULL; ALTER TABLE visits ALTER issue_id TYPE required`,
    "update_fails",
    /required/,
  ],
  [
    "SET NULL against a generated column",
    `${visits("SET NULL")} ALTER TABLE visits ADD doubled int NOT NULL GENERATED ALWAYS AS (2 * issue_id) STORED`,
    "update_fails",
    /doubled/,
  ],
  [
    "SET NULL against a unique expression",
    `${TREE} ${below("issues", "visits", 1, "SET NULL")} CREATE UNIQUE INDEX single ON visits (coalesce(issue_id, 0))`,
    "update_fails",
    /single/,
  ],
  [
    "SET NULL against a trigger",
    visits("SET NULL") + trigger("frozen", "BEFORE UPDATE ON visits", "RAISE 'visits are frozen'"),
    "update_fails",
    /visits are frozen/,
  ],
  [
    "SET NULL with no partition for the row",
    `${TREE} CREATE TABLE visits (issue_id int REFERENCES issues ON DELETE SET NULL) PARTITION BY RANGE (issue_id);
     CREATE TABLE visits_1 PARTITION OF visits FOR VALUES FROM (0) TO (9); INSERT INTO visits VALUES (3)`,
    "update_fails",
    /partition/,
  ],
  [
    "a default that is missing",
    `${visits("SET DEFAULT")} ALTER TABLE visits ALTER issue_id SET DEFAULT 99`,
    "update_fails",
    /foreign key/,
  ],
  [
    "a default that is doomed",
    `${visits("SET DEFAULT")} ALTER TABLE visits ALTER issue_id SET DEFAULT 3`,
    "update_fails",
    /row that goes/,
  ],
  [
    "a DELETE trigger below",
    TREE + trigger("audit", "AFTER DELETE ON notes", "RETURN NULL"),
    "trigger_not_accepted",
    /audit/,
  ],
  [
    "a statement trigger on the parent",
    TREE + trigger("audit", "AFTER DELETE ON projects", "RETURN NULL", "STATEMENT"),
    "trigger_not_accepted",
    /projects.audit/,
  ],
  ["a rule", `${TREE} CREATE RULE tell AS ON DELETE TO notes DO ALSO NOTIFY gone`, "rule", /tell/],
  [
    "a published table without a replica identity",
    `${TREE} ALTER TABLE notes DROP CONSTRAINT notes_pkey; CREATE PUBLICATION feed FOR TABLE notes`,
    "replica_identity",
    /notes/,
  ],
])("%s is refused, and the remedy lifts that", async ([, schema, code, message]) => {
  const db = await createDatabase(schema);
  const error = await expectRefusal(db, () => drainAll(db));
  expect(error).toMatchObject({ code, message: expect.stringMatching(message) });
  await drainAll(db, await applyRemedies(db, error.findings));
  expect(await db.count("notes")).toBe(60);
});

test("all findings come at once", async () => {
  const db = await createDatabase(`${visits("SET NULL")} ALTER TABLE visits ALTER issue_id SET NOT NULL;
    ${below("projects", "invoices", 1, "RESTRICT")} ${below("notes", "reports", 1, "NO ACTION")}
    ${trigger("audit", "AFTER DELETE ON notes", "RETURN NULL")} ${VETO} DROP INDEX notes_issue_id_idx`);
  const { findings } = await expectRefusal(db, () => drainAll(db));
  expect(findings.map(({ code }) => code).sort()).toEqual([
    "delete_rejected",
    "missing_index",
    "protected",
    "protected",
    "trigger_not_accepted",
    "trigger_not_accepted",
    "update_fails",
  ]);
});

test.for([
  ["raises", VETO, /projects are forever/],
  ["keeps the row", trigger("veto", "BEFORE DELETE ON projects", "RETURN NULL"), /keeps the row/],
] as const)("an accepted trigger on the parent that %s is met first", async ([, veto, message]) => {
  const db = await createDatabase(TREE + veto);
  for (const batchSize of [20, 1_000]) {
    const error = await expectRefusal(db, () => drainAll(db, { batchSize, allowTriggers: ["projects.veto"] }));
    expect(error).toMatchObject({ code: "delete_rejected", message: expect.stringMatching(message) });
  }
});

test("a wildcard accepts triggers below the parent, but not on it", async () => {
  const db = await createDatabase(`${TREE} ${trigger("on_note", "AFTER DELETE ON notes", "RETURN NULL")}
    ${trigger("on_project", "AFTER DELETE ON projects", "RETURN NULL")}`);
  const { findings } = await expectRefusal(db, () => drainAll(db, { allowTriggers: ["*"] }));
  expect(findings).toMatchObject([{ problem: expect.stringContaining("on_project") }]);
});

test("triggers and rules that cannot fire are no obstacle", async () => {
  const db = await createDatabase(`${TREE} ${VETO} ALTER TABLE projects DISABLE TRIGGER veto;
    ${trigger("on_write", "BEFORE INSERT OR UPDATE ON notes", "RAISE 'no'")}
    ${trigger("on_replica", "BEFORE DELETE ON notes", "RAISE 'no'")} ALTER TABLE notes ENABLE REPLICA TRIGGER on_replica;
    CREATE RULE no_insert AS ON INSERT TO notes DO INSTEAD NOTHING`);
  await drainAll(db);
  expect(await db.count("notes")).toBe(60);
});

test.for([
  ["missing_grant", "GRANT SELECT, DELETE ON projects"],
  ["missing_grant", "GRANT SELECT, DELETE ON ALL TABLES IN SCHEMA public"],
  ["missing_grant", "REVOKE ALL ON projects FROM PUBLIC; GRANT SELECT ON notes"],
  ["row_security", "ALTER TABLE notes ENABLE ROW LEVEL SECURITY; GRANT ALL ON ALL TABLES IN SCHEMA public"],
] as const)("%s is refused with its cure (%s)", async ([code, grant]) => {
  const db = await createDatabase(visits("SET NULL") + below("issues", "invoices", 0, "RESTRICT"));
  const role = await db.createRole();
  await db.query(`${grant} TO ${role.name}`);
  const error = await expectRefusal(db, () => drainAll(role));
  expect(error.code).toBe(code);
  await applyRemedies(db, error.findings);
  await drainAll(role);
  expect(await db.count("notes")).toBe(60);
});

test("track_counts off is refused, also for a parent that fits", async () => {
  const db = await createDatabase(TREE);
  const pool = db.openPool({ options: "-c track_counts=off" });
  for (const batchSize of [20, 1_000])
    expect((await expectRefusal(db, () => drain(pool, PROJECT, { batchSize }))).code).toBe("track_counts_off");
});

test("a key without a usable index is a warning, whose CREATE INDEX ends it", async () => {
  const indexes = {
    none: "(id)",
    second: "(id, project_id)",
    partial: "(project_id) WHERE id > 0",
    expression: "((project_id + 0))",
    leading: "(project_id, id)",
    hashed: "USING hash (project_id)",
    filled: "(project_id) WHERE project_id IS NOT NULL",
  };
  const tables = Object.entries(indexes).map(
    ([name, index]) =>
      `${below("projects", `${name}_rows`, 5)} DROP INDEX ${name}_rows_project_id_idx; CREATE INDEX ON ${name}_rows ${index};`,
  );
  const db = await createDatabase(PROJECTS + tables.join(""));
  const noticesOf = async (key: number) => {
    const notices: Finding[] = [];
    await drain(
      db.pool,
      { table: "projects", key },
      { batchSize: 20, observer: { onNotice: (it) => notices.push(it) } },
    );
    return notices;
  };
  const notices = await noticesOf(1);
  expect(notices.map(({ key }) => key).sort()).toEqual(
    ["expression", "none", "partial", "second"].map((name) => `public.${name}_rows.project_id`),
  );
  await applyRemedies(db, notices);
  expect(await noticesOf(2)).toEqual([]);
});

test("a foreign table that holds linked rows is refused", async () => {
  const db = await createDatabase(`${TREE} ${below("projects", "files", 1, null)}
    CREATE EXTENSION file_fdw; CREATE SERVER archive FOREIGN DATA WRAPPER file_fdw;
    CREATE FOREIGN TABLE old_files () INHERITS (files) SERVER archive OPTIONS (filename '/dev/null')`);
  const links = [{ from: "files.project_id", to: "projects.id" }];
  expect((await expectRefusal(db, () => drainAll(db, { links }))).code).toBe("foreign_table");
});

test("an emptied row that times out fails with the index that cures it", async () => {
  const db = await createDatabase(`${TREE} DROP INDEX issues_project_id_idx;
    ${trigger("slow", "AFTER DELETE ON projects", "RAISE query_canceled")}`);
  const error = await errorOf(drainAll(db, { allowTriggers: ["projects.slow"] }));
  expect(error).toMatchObject({ kind: "failed", code: "too_slow" });
  expect(error.message).toContain("CREATE INDEX CONCURRENTLY ON public.issues (project_id);");
});

test("a SET NULL that cuts another key through a generated column is refused", async () => {
  const db =
    await createDatabase(`${PROJECTS} ${below("projects", "issues", 1)} ${below("projects", "visits", 30, "SET NULL")}
    ALTER TABLE visits ADD issue_id int GENERATED ALWAYS AS (project_id) STORED REFERENCES issues ON DELETE CASCADE`);
  expect((await expectRefusal(db, () => drainAll(db))).code).toBe("order_dependent");
});

test("a remedy keeps the schema where the bare name would find another table", async () => {
  const db = await createDatabase(`${TREE} ${below("projects", "invoices", 1, "RESTRICT")}
    CREATE SCHEMA app; CREATE TABLE app.invoices (project_id int)`);
  const client = await db.connect();
  await client.query("SET search_path = app, public");
  await expect(drain(client, PROJECT)).rejects.toThrow('"follow": ["public.invoices.project_id"]');
});

test("a role that cannot rehearse a cascade is told to get TEMPORARY", async () => {
  const guard = "IF pg_trigger_depth() < 2 THEN RAISE 'No'; END IF; RETURN OLD";
  const db = await createDatabase(
    TREE + below("projects", "members", 2) + trigger("guard", "BEFORE DELETE ON members", guard),
  );
  const role = await db.createRole();
  await db.query(
    `REVOKE TEMP ON DATABASE ${db.name} FROM PUBLIC; GRANT ALL ON ALL TABLES IN SCHEMA public TO ${role.name}`,
  );
  const config = { allowTriggers: ["members.guard"] };
  const error = await expectRefusal(db, () => drainAll(role, config));
  expect(error).toMatchObject({ code: "missing_grant", message: expect.stringContaining("GRANT TEMPORARY") });
  await applyRemedies(db, error.findings);
  await drainAll(role, config);
  expect(await db.count("members")).toBe(2);
});
