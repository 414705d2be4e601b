import { describe, expect, test } from "vitest";
import { plan } from "../../src/library/plan.ts";
import { withEntries } from "../../src/plan/entries.ts";
import { createDatabase } from "../support/database.ts";
import { below, drainAll, expectLikeSql, expectRefusal, PROJECT, PROJECTS, pointer, trigger } from "../support/twin.ts";

const audit = (table: string) => trigger(`audit_${table}`, `AFTER DELETE ON ${table}`, "RETURN NULL");

test("one round covers what each entry opens up, and keeps the given settings", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "invoices", 15, "NO ACTION")}
    ${below("invoices", "uploads", 2, null)} ${below("uploads", "scans", 1, "NO ACTION")} ${audit("scans")}
    ${below("scans", "thumbnails", 1, null)} ${below("thumbnails", "views", 1, "NO ACTION")}
    ${audit("views")} ${below("projects", "bills", 1, "RESTRICT")}`);
  const given = { follow: ["bills.project_id"], parents: { projects: { where: "doomed", delay: "7 days" } } };
  const { status, suggestedConfig, suggestions, withSuggestedConfig } = await plan(db.pool, PROJECT, given);
  expect(status).toBe("refused");
  expect(suggestedConfig).toEqual({
    parents: given.parents,
    follow: ["bills.project_id", "invoices.project_id", "scans.upload_id", "views.thumbnail_id"],
    links: [
      { from: "uploads.invoice_id", to: "invoices.id" },
      { from: "thumbnails.scan_id", to: "scans.id" },
    ],
    allowTriggers: ["scans.audit_scans", "views.audit_views"],
  });
  expect(suggestions[0]).toMatchObject({ reason: "also deletes 135 rows in 5 tables", rows: 135 });
  expect(await plan(db.pool, PROJECT, suggestedConfig)).toMatchObject({
    status: "ready",
    suggestedConfig,
    suggestions: [],
  });

  const sql = ["views", "thumbnails", "scans", "uploads"]
    .map((table) => `DELETE FROM ${table} WHERE id <= 30;`)
    .join("");
  const rest = "DELETE FROM invoices WHERE id <= 15; DELETE FROM bills WHERE id = 1; DELETE FROM projects WHERE id = 1";
  const { deletedByTable } = await expectLikeSql(db, sql + rest, () => drainAll(db, suggestedConfig));
  expect(withSuggestedConfig).toEqual({ status: "ready", rowsByTable: deletedByTable, findings: [] });
});

const entries = (list: readonly { entry: unknown }[]) =>
  list.map(({ entry }) => (entry as { from?: string }).from ?? entry);

test("a key is followed only if it has rows, and with no row named each entry is a choice", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "invoices", 1, "NO ACTION")} ${audit("invoices")}
    ${below("invoices", "refunds", 1, "NO ACTION")} ${below("projects", "files", 1, null)} DELETE FROM refunds WHERE id = 1`);
  const follow = async (key: number) => (await plan(db.pool, { table: "projects", key })).suggestedConfig.follow;
  expect(await follow(1)).toEqual(["invoices.project_id"]);
  expect(await follow(2)).toEqual(["invoices.project_id", "refunds.invoice_id"]);
  const { suggestedConfig, choices } = await plan(db.pool, { table: "projects" });
  expect(suggestedConfig).toEqual({});
  expect(entries(choices)).toEqual([
    "invoices.project_id",
    "refunds.invoice_id",
    "files.project_id",
    "invoices.audit_invoices",
  ]);
});

test("RESTRICT is a rule: it and all behind it are choices, and with them one plan is enough", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "holds", 2, "RESTRICT")}
    ${below("holds", "notes", 1, "NO ACTION")} ${below("notes", "files", 1, null)}`);
  const { suggestedConfig, choices } = await plan(db.pool, PROJECT);
  expect(suggestedConfig).toEqual({});
  expect(choices[0]?.reason).toBe("also deletes 6 rows in 3 tables, but its RESTRICT is meant to keep them");
  expect((await drainAll(db, withEntries({}, choices))).deletedByTable["public.files"]).toBe(2);
});

test("what protect or ignore lists gets no entry, and a hold is no edge", async () => {
  const db =
    await createDatabase(`${PROJECTS} ${below("projects", "holds", 1, "NO ACTION")} ${below("projects", "audits", 1, null)}
    ${below("projects", "files", 1, null)} ${below("projects", "issues", 1, "NO ACTION")}`);
  const protect = ["holds.project_id", "files.project_id", { table: "projects", where: "NOT doomed" }];
  const given = { protect, ignore: ["audits.project_id"], links: [{ from: "files.project_id", to: "projects.id" }] };
  const { suggestions, choices, edges, findings } = await plan(db.pool, PROJECT, given);
  expect([entries(suggestions), choices]).toEqual([["issues.project_id"], []]);
  expect(edges.map(({ action }) => action).sort()).toEqual(["NO ACTION", "protect", "protect"]);
  expect(findings.map(({ code }) => code)).not.toContain("unlinked_column");
});

const PEOPLE = `CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);
  CREATE TABLE orgs (id int PRIMARY KEY, created_by int NOT NULL REFERENCES users); INSERT INTO orgs VALUES (1, 1);`;
const USER = { table: "users", key: 1 };

test.for(["ON DELETE CASCADE", ""])(
  "an entry that would take another's rows further down (%s) is a choice",
  async (action) => {
    const db = await createDatabase(`${PEOPLE}
    CREATE TABLE issues (id int PRIMARY KEY, org_id int NOT NULL REFERENCES orgs ${action}, author_id int NOT NULL REFERENCES users);
    INSERT INTO issues SELECT n, 1, 1 + (n > 6000)::int FROM generate_series(1, 6001) n`);
    const { suggestedConfig, choices } = await plan(db.pool, USER);
    expect(suggestedConfig).toEqual({ follow: ["issues.author_id"] });
    expect(choices[0]).toMatchObject({
      entry: "orgs.created_by",
      reason: "also deletes 6,002 rows in 2 tables, but some belong to public.users 2 too",
    });
  },
);

test("an entry that leads back to the parent's table counts all that it would add", async () => {
  const db =
    await createDatabase(`${PEOPLE} ALTER TABLE users ADD org_id int DEFAULT 1 REFERENCES orgs ON DELETE CASCADE;
    ${below("users", "posts", 5)}`);
  const { suggestedConfig, choices } = await plan(db.pool, USER);
  expect(suggestedConfig).toEqual({});
  expect(choices).toMatchObject([{ entry: "orgs.created_by", rows: 7 }]);
});

test("a tree is followed if all of it is the parent's, and other people's replies are detached", async () => {
  const db = await createDatabase(`CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);
    CREATE TABLE folders (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE, parent_id int REFERENCES folders);
    CREATE TABLE files (folder_id int NOT NULL REFERENCES folders);
    CREATE TABLE replies (id int PRIMARY KEY, user_id int NOT NULL REFERENCES users, parent_id int REFERENCES replies);
    INSERT INTO folders VALUES (1, 1, NULL), (2, NULL, 1); INSERT INTO files VALUES (2); INSERT INTO replies VALUES (1, 1, NULL), (2, 2, 1)`);
  const { suggestedConfig } = await plan(db.pool, USER);
  expect(suggestedConfig.detach).toEqual(["replies.parent_id"]);
  expect((await drainAll(db, suggestedConfig, USER)).deletedByTable).toEqual({
    "public.users": 1,
    "public.folders": 2,
    "public.files": 1,
    "public.replies": 1,
  });
});

test("a many-to-many takes one paste, and a link that fails does not hold back the one above it", async () => {
  const db =
    await createDatabase(`${PROJECTS} ${below("projects", "tasks", 1, "NO ACTION")} ${below("projects", "labels", 1, "NO ACTION")}
    CREATE TABLE task_labels (task_id int NOT NULL REFERENCES tasks, label_id int NOT NULL REFERENCES labels);
    INSERT INTO labels VALUES (3, NULL); INSERT INTO task_labels VALUES (1, 1), (1, 3);
    ${below("projects", "commits", 1, null)} CREATE TABLE mentions (commit_id int NOT NULL, task_id int NOT NULL);
    INSERT INTO mentions VALUES (1, 2)`);
  const { suggestedConfig } = await plan(db.pool, PROJECT);
  expect(suggestedConfig.links).toEqual([{ from: "commits.project_id", to: "projects.id" }]);
  await drainAll(db, suggestedConfig);
  expect([await db.count("labels"), await db.count("mentions")]).toEqual([2, 1]);
});

test("a Django schema gets a pointer to its rules, and no guess", async () => {
  const db =
    await createDatabase(`${PROJECTS} ${below("projects", "invoices", 1, "NO ACTION")} ${below("projects", "files", 1, null)}
    CREATE TABLE django_migrations (id int)`);
  const { suggestedConfig, choices, findings } = await plan(db.pool, PROJECT);
  expect([suggestedConfig, choices]).toEqual([{}, []]);
  expect(findings.find(({ code }) => code === "orm_rules")?.remedy).toContain("pg-drain rules django");
});

test.for(["", "CREATE INDEX ON files (owner_type, owner_id)"])(
  "a polymorphic column gets a link for each type (%s)",
  async (index) => {
    const db =
      await createDatabase(`${PROJECTS} ${below("projects", "issues", 2)} CREATE TABLE users (id int PRIMARY KEY);
    CREATE TABLE files (owner_type text, owner_id text); ${index};
    INSERT INTO files VALUES ('Project', '1'), ('Project', '2'), (E'App\\\\Issue', '2'), ('Issue', '3'), ('User', '1'), (NULL, '1')`);
    const { suggestedConfig } = await plan(db.pool, PROJECT);
    expect(suggestedConfig.links).toHaveLength(3);
    expect(suggestedConfig.links).toContainEqual({
      from: "files.owner_id",
      to: "projects.id",
      where: "owner_type = 'Project'",
    });
    expect((await drainAll(db, suggestedConfig)).deletedByTable["public.files"]).toBe(2);
    expect(
      (await plan(db.pool, { table: "projects" }, suggestedConfig)).findings.filter(
        ({ code }) => code === "unlinked_column",
      ),
    ).toEqual([]);
  },
);

const USERS = "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);";

test.for([
  ["another parent", pointer("projects", "template", "projects", "NO ACTION", "nullif(1, id)"), "projects.template"],
  ...["CASCADE", "RESTRICT"].map((action) => [
    `the parent's owner by ${action}`,
    USERS +
      pointer("projects", "owner", "users", action, "1") +
      pointer("users", "pinned", "projects", "NO ACTION", "1") +
      "ALTER TABLE projects ALTER owner SET NOT NULL",
    "users.pinned",
  ]),
])("a key from %s is detached, and not followed", async ([, schema, key]) => {
  const db = await createDatabase(PROJECTS + schema);
  const { suggestedConfig } = await plan(db.pool, PROJECT);
  expect(suggestedConfig).toEqual({ detach: [key] });
  expect((await drainAll(db, suggestedConfig)).deletedByTable).toEqual({ "public.projects": 1 });
});

test.for([
  [
    "at its own table",
    pointer("issues", "duplicate_of", "issues", "NO ACTION", "nullif(1, id)"),
    "issues.duplicate_of",
  ],
  [
    "from rows that must have another parent",
    `ALTER TABLE issues ALTER project_id SET NOT NULL; ${pointer("issues", "moved_from", "projects", "NO ACTION", "nullif(1, id)")}`,
    "issues.moved_from",
  ],
])("a key that points %s is detached, so the issues of other projects stay", async ([, schema, key]) => {
  const db = await createDatabase(PROJECTS + below("projects", "issues", 1) + schema);
  const { suggestedConfig } = await plan(db.pool, PROJECT);
  expect(suggestedConfig).toEqual({ detach: [key] });
  await drainAll(db, suggestedConfig);
  expect(await db.query("SELECT project_id FROM issues")).toEqual([{ project_id: 2 }]);
});

test("where each cure would delete other parents, none is suggested and the plan says what stays", async () => {
  const db = await createDatabase(`${PROJECTS} ${pointer("projects", "template", "projects", "RESTRICT", "1")}
    ALTER TABLE projects ALTER template SET NOT NULL; ${audit("projects")}`);
  const { suggestedConfig, withSuggestedConfig } = await plan(db.pool, PROJECT);
  expect(suggestedConfig).toEqual({ allowTriggers: ["projects.audit_projects"] });
  expect(withSuggestedConfig).toMatchObject({ status: "refused", findings: [{ code: "protected" }] });
});

/** Each project has a label and a board. Both boards show the label of project 1. */
const boards = (ownerAction: string | null, labelAction: string | null, isRequired: boolean) => `${PROJECTS}
  ${below("projects", "labels", 1)} ${below("projects", "boards", 1, ownerAction)}
  ${ownerAction !== "CASCADE" ? "ALTER TABLE boards ALTER project_id SET NOT NULL;" : ""}
  ALTER TABLE boards ADD label_id int ${isRequired ? "NOT NULL" : ""} DEFAULT 1
  ${labelAction ? `REFERENCES labels ON DELETE ${labelAction}` : ""};`;

describe.for(["CASCADE", "NO ACTION", null])("where a board belongs to its project by %s", (ownerAction) => {
  test.for([
    ["a required key", "NO ACTION", true, "refused"],
    ["a SET NULL that fails", "SET NULL", true, "refused"],
    ["an optional key", "NO ACTION", false, "ready"],
    ["a required column", null, true, "ready"],
    ["an optional column", null, false, "ready"],
  ] as const)("%s to a label takes no board of another project", async ([, labelAction, isRequired, status]) => {
    const db = await createDatabase(boards(ownerAction, labelAction, isRequired));
    const { suggestedConfig, withSuggestedConfig, ...now } = await plan(db.pool, PROJECT);
    expect((withSuggestedConfig ?? now).status).toBe(status);
    if (status === "ready") await drainAll(db, suggestedConfig);
    else await expectRefusal(db, () => drainAll(db, suggestedConfig));
    expect(await db.query("SELECT id FROM boards WHERE project_id = 2")).toEqual([{ id: 2 }]);
  });
});

test.for([
  ["its own rows, which the server reaches too late", "issue_id int NOT NULL", "(1, 1), (2, 2)", ["pins.label_id"]],
  ["rows with no other owner", "issue_id int", "(NULL, 1), (2, 2)", ["pins.label_id"]],
  ["a row of another project among its own", "issue_id int NOT NULL", "(1, 1), (2, 1)", undefined],
] as const)("a key beside an equal that cascades, held by %s", async ([, column, rows, follow]) => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "labels", 1)} ${below("projects", "issues", 1)}
    CREATE TABLE pins (${column} REFERENCES issues ON DELETE CASCADE, ${column.replace("issue", "label")} REFERENCES labels);
    INSERT INTO pins VALUES ${rows}`);
  expect((await plan(db.pool, PROJECT)).suggestedConfig).toEqual(follow ? { follow } : {});
});

test("rows that point at another parent by any key are left to a choice", async () => {
  const db =
    await createDatabase(`${PROJECTS} ${below("projects", "teams", 1)} ${below("teams", "tasks", 1, "NO ACTION")}
    ALTER TABLE tasks ALTER team_id SET NOT NULL; ${pointer("tasks", "lent_to", "projects", "NO ACTION", "2")}`);
  const { suggestedConfig, choices } = await plan(db.pool, PROJECT);
  expect([suggestedConfig, entries(choices)]).toEqual([{}, ["tasks.team_id"]]);
});

const RULES = below("projects", "rules", 1);
const FILES = ["files", "logs", "tags"].map((table) => below("projects", table, 1, null)).join("");

test.for<[string, string, string[]]>([
  [
    "an owner",
    `${USERS} ALTER TABLE users ADD project_id int; ${pointer("projects", "owner", "users", "CASCADE", "1")}`,
    [],
  ],
  [
    "a table that the parent refers to",
    `${USERS} ALTER TABLE users ADD project_id int; ${pointer("projects", "creator", "users", "SET NULL", "1")}`,
    [],
  ],
  [
    "a table that has a key to the parent too",
    `${RULES} CREATE TABLE settings (rule_id int, template_project_id int); INSERT INTO settings VALUES (1, NULL)`,
    [],
  ],
  [
    "a name that foreign keys teach, unless their rows outlive the parent",
    `CREATE TABLE a (proj int NOT NULL REFERENCES projects ON DELETE CASCADE, origin int REFERENCES projects ON DELETE SET NULL);
     CREATE TABLE b (proj int); CREATE TABLE c (origin int); INSERT INTO b VALUES (1); INSERT INTO c VALUES (1)`,
    ["b.proj"],
  ],
  [
    "a key that draws its own values",
    "CREATE TABLE imports (project_id serial PRIMARY KEY); INSERT INTO imports DEFAULT VALUES",
    [],
  ],
  [
    "a table whose rows each point at one thing or another",
    `${RULES} ${below("projects", "issues", 1)} CREATE TABLE notes (issue_id int, rule_id int); INSERT INTO notes VALUES (1, NULL), (NULL, 1)`,
    ["notes.issue_id", "notes.rule_id"],
  ],
  ["a column that may be polymorphic", "CREATE TABLE members (project_id int, project_type text)", []],
  ["a type that does not compare", "CREATE TABLE prices (project_id money)", []],
  [
    "another tenant's schema",
    "CREATE SCHEMA b; CREATE TABLE b.projects (id int); CREATE TABLE b.files (project_id int)",
    [],
  ],
  ["a schema without such a table", "CREATE SCHEMA b; CREATE TABLE b.files (project_id int)", ["b.files.project_id"]],
  [
    "the namesake of a key far below",
    `CREATE TABLE login_tokens (token text PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
     CREATE TABLE invites (email text PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
     CREATE TABLE resets (token text, email text)`,
    [],
  ],
  [
    "many tables, of which a DELETE trigger writes one",
    `${FILES} ${trigger("audit", "AFTER DELETE ON projects", 'INSERT INTO public."logs" VALUES (0, OLD.id); RETURN NULL')}`,
    ["files.project_id", "tags.project_id"],
  ],
  [
    "many tables, of which a trigger keeps one as a copy",
    `${FILES} ${trigger("copy", "AFTER INSERT OR DELETE ON projects", "DELETE FROM logs WHERE project_id = OLD.id; IF TG_OP = 'INSERT' THEN INSERT INTO logs VALUES (0, NEW.id); END IF; RETURN NULL")}`,
    ["files.project_id", "logs.project_id", "tags.project_id"],
  ],
  ["many tables", FILES, ["files.project_id", "logs.project_id", "tags.project_id"]],
  [
    "many tables, of which one does not fit",
    `${FILES} CREATE TABLE prices (project_id money)`,
    ["files.project_id", "logs.project_id", "tags.project_id"],
  ],
])("links for %s", async ([, schema, links]) => {
  const db = await createDatabase(PROJECTS + schema);
  const { suggestedConfig } = await plan(db.pool, PROJECT);
  expect(suggestedConfig.links?.map(({ from }) => from) ?? []).toEqual(links);
  expect((await drainAll(db, suggestedConfig)).deletedByTable["public.projects"]).toBe(1);
});

test("a guessed link is no reason to scan a large table: it is a choice, with what lies behind it", async () => {
  const db = await createDatabase(`${PROJECTS} CREATE TABLE logs (id int PRIMARY KEY, project_id int);
    INSERT INTO logs SELECT n, least(n, 2) FROM generate_series(1, 110000) n;
    CREATE TABLE holds (log_id int REFERENCES logs); CREATE INDEX ON holds (log_id); INSERT INTO holds VALUES (1)`);
  const { suggestions, choices } = await plan(db.pool, PROJECT);
  expect(suggestions).toEqual([]);
  expect(choices.map(({ reason }) => reason)).toEqual([
    "also deletes rows, but they were not read",
    "also deletes rows, but its table is large and has no index for it",
  ]);
  expect((await drainAll(db, withEntries({}, choices))).deletedByTable["public.holds"]).toBe(1);
});

test("the suggested configuration holds no code and no token", async () => {
  const { pool } = await createDatabase(PROJECTS);
  const given = {
    batchSize: 9,
    hooks: { projects: { beforeDelete() {} } },
    onFinished() {},
    http: { token: "secret" },
  };
  expect((await plan(pool, PROJECT, given)).suggestedConfig).toEqual({ batchSize: 9 });
});

test("a trigger comes with its timing, its function and the ancestors that its code mentions", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 1)} ${below("issues", "notes", 1)}
    CREATE TABLE old_projects (id int); CREATE EXTENSION lo; ALTER TABLE notes ADD body lo;
    CREATE FUNCTION "Touch"() RETURNS void BEGIN ATOMIC UPDATE Projects SET doomed = true; END;
    ${trigger("direct", "BEFORE DELETE ON notes", "PERFORM FROM ISSUES; RETURN OLD")}
    ${trigger("indirect", "AFTER DELETE ON notes", 'PERFORM "Touch" (); RETURN NULL', "STATEMENT")}
    ${trigger("unrelated", "AFTER DELETE ON issues", "PERFORM FROM old_projects, notes; RETURN NULL")}
    ${trigger("built", "AFTER DELETE ON issues", "EXECUTE 'SELECT FROM ' || coalesce(TG_ARGV[0], 'notes'); RETURN NULL")}
    CREATE TRIGGER given AFTER DELETE ON issues FOR EACH ROW EXECUTE FUNCTION built('projects');
    CREATE TRIGGER compiled BEFORE DELETE ON notes FOR EACH ROW EXECUTE FUNCTION lo_manage(body);
    ${trigger("top", "BEFORE DELETE ON projects", "PERFORM FROM notes; RETURN OLD")}`);
  const { suggestions, triggers } = await plan(db.pool, { table: "projects" });
  expect(Object.fromEntries(suggestions.map(({ entry, reason }) => [entry, reason]))).toEqual({
    "projects.top": "BEFORE ROW, top(), mentions notes below it",
    "issues.built": "AFTER ROW, built(), mentions no ancestor, runs dynamic SQL",
    "issues.given": "AFTER ROW, built(), mentions ancestor projects, runs dynamic SQL",
    "issues.unrelated": "AFTER ROW, unrelated(), mentions no ancestor",
    "notes.compiled": "BEFORE ROW, lo_manage(), has no source to read",
    "notes.direct": "BEFORE ROW, direct(), mentions ancestor issues",
    "notes.indirect": "AFTER STATEMENT, indirect(), mentions ancestor projects",
  });
  expect(triggers.find(({ name }) => name === "notes.indirect")?.source).toMatch(/^CREATE TRIGGER.*PERFORM.*UPDATE/s);
});

test("large objects draw a warning unless a trigger or hook sees to them", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "files", 1)} CREATE EXTENSION lo;
    ALTER TABLE files ADD raw oid, ADD preview lo, ADD pages oid[], ADD managed lo, ADD unlinked oid, ADD hooked oid;
    CREATE TRIGGER manage BEFORE DELETE ON files FOR EACH ROW EXECUTE FUNCTION lo_manage(managed);
    ${trigger("tidy", "AFTER DELETE ON files", "PERFORM lo_unlink(OLD.unlinked); RETURN NULL")}
    ${below("projects", "visits", 1, "SET NULL")} ALTER TABLE visits ADD photo oid`);
  const config = { allowTriggers: ["*"], hooks: { files: { columns: ["hooked"], beforeDelete() {} } } };
  const { status, findings } = await plan(db.pool, PROJECT, config);
  expect(status).toBe("ready");
  expect(findings.map(({ code, problem }) => `${code} ${problem.split(" ")[0]}`)).toEqual(
    ["raw", "preview", "pages"].map((column) => `large_objects public.files.${column}`),
  );
});

test("a row that is set to NULL and then deleted counts only as deleted", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 6)} ${below("issues", "notes", 1)}
    ${below("notes", "likes", 1)} ${pointer("likes", "seen_in", "projects", "SET NULL", "1")}
    ${pointer("issues", "latest", "notes", "SET NULL", "id")} INSERT INTO likes SELECT 100 + n, 1, 1 FROM generate_series(1, 60000) n`);
  expect((await plan(db.pool, PROJECT)).updatedByTable).toEqual({ "public.likes": 6 });
});
