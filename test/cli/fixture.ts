import { createDatabase } from "../support/database.ts";

export const PROJECT_ROWS = { "public.projects": 1, "public.issues": 30, "public.comments": 300 };

export const CONFIG = {
  parents: { projects: {} },
  retention: { old_events: { table: "events", column: "created_at", olderThan: "30 days" } },
};

/** Projects 1 to 3 with `PROJECT_ROWS` each; an invoice protects project 3. Ten of the 40 events have expired. */
export function projectsDatabase() {
  return createDatabase(`
    CREATE TABLE projects (id int PRIMARY KEY);
    CREATE TABLE issues (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
    CREATE TABLE comments (id int PRIMARY KEY, issue_id int REFERENCES issues ON DELETE CASCADE);
    CREATE TABLE invoices (project_id int PRIMARY KEY REFERENCES projects);
    CREATE TABLE events (id int PRIMARY KEY, created_at timestamptz);
    CREATE TABLE "Boards" (tenant text, id int, PRIMARY KEY (tenant, id));
    CREATE TABLE logs (line text);
    CREATE VIEW recent AS SELECT * FROM projects;
    CREATE INDEX ON issues (project_id);
    CREATE INDEX ON comments (issue_id);
    CREATE INDEX ON events (created_at);
    INSERT INTO projects VALUES (1), (2), (3);
    INSERT INTO issues SELECT n, 1 + n % 3 FROM generate_series(1, 90) n;
    INSERT INTO comments SELECT n, 1 + n % 90 FROM generate_series(1, 900) n;
    INSERT INTO invoices VALUES (3);
    INSERT INTO events SELECT n, now() - make_interval(hours => 24 * n - 12) FROM generate_series(1, 40) n;
    INSERT INTO "Boards" VALUES ('a=b c', 1), ('a', 1);`);
}
