import { below, PROJECTS, testCases, trigger } from "../support/twin.ts";

/** Rows alternate between the projects and the partitions, so that each address occurs in several partitions. */
const events = (reference = "REFERENCES projects ON DELETE CASCADE") => `${PROJECTS}
  CREATE TABLE events (id int PRIMARY KEY, project_id int ${reference}) PARTITION BY RANGE (id);
  CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (0) TO (51);
  CREATE TABLE events_new PARTITION OF events FOR VALUES FROM (51) TO (200) PARTITION BY HASH (id);
  CREATE TABLE events_new_0 PARTITION OF events_new FOR VALUES WITH (MODULUS 2, REMAINDER 0);
  CREATE TABLE events_new_1 (junk text, project_id int, id int NOT NULL);
  ALTER TABLE events_new_1 DROP junk;
  ALTER TABLE events_new ATTACH PARTITION events_new_1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
  CREATE INDEX ON events (project_id);
  INSERT INTO events SELECT n, n % 2 + 1 FROM generate_series(1, 150) n;`;

const HEAVY_EVENT = `${events()} ${below("events", "notes", 1)}
  INSERT INTO notes SELECT n, 60 FROM generate_series(1000, 1050) n;`;

const ISSUES = PROJECTS + below("projects", "issues", 50);
const OLD_ISSUES = `${ISSUES}
  CREATE TABLE old_issues () INHERITS (issues);
  INSERT INTO old_issues SELECT * FROM issues;`;
const OLD_PROJECTS = `${ISSUES}
  CREATE TABLE old_projects (PRIMARY KEY (id)) INHERITS (projects);
  INSERT INTO old_projects VALUES (1), (2), (3);
  ${below("old_projects", "files", 30)}`;

testCases({
  "a child with sub-partitions and reordered columns": { schema: events() },
  "partitions in the middle of the tree": { schema: HEAVY_EVENT },
  "a partitioned parent": {
    schema: HEAVY_EVENT,
    parent: { table: "events", key: 60 },
    sql: "DELETE FROM events WHERE id = 60",
  },
  "a partition as the parent": {
    schema: HEAVY_EVENT,
    parent: { table: "events_new", key: 60 },
    sql: "DELETE FROM events_new WHERE id = 60",
  },
  "a key on one partition only": {
    schema: `${events("")} ALTER TABLE events_old ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE`,
  },
  "another action on each partition": {
    schema: `${events("")}
      ALTER TABLE events_old ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE SET NULL;
      ALTER TABLE events_new ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE`,
    updated: { "public.events": 25 },
  },
  "a key to one partition only": {
    schema: `${events()} CREATE TABLE notes (event_id int REFERENCES events_old ON DELETE CASCADE);
      INSERT INTO notes SELECT n % 4 + 1 FROM generate_series(1, 120) n`,
  },
  "a partitioned tree": {
    schema: `${events()} ALTER TABLE events ADD cause int REFERENCES events ON DELETE CASCADE;
      UPDATE events SET cause = nullif(id / 3, 0) WHERE id > 20`,
  },
  "a partitioned child without partitions": {
    schema: `${ISSUES} CREATE TABLE events (issue_id int REFERENCES issues ON DELETE CASCADE) PARTITION BY LIST (issue_id)`,
  },
  "a statement trigger on the partitioned table sees every row": {
    schema: `${events()} CREATE TABLE totals AS SELECT 150::bigint AS events;
      ${trigger(
        "recount",
        "AFTER DELETE ON events REFERENCING OLD TABLE AS gone",
        "UPDATE totals SET events = events - (SELECT count(*) FROM gone); RETURN NULL",
        "STATEMENT",
      )}`,
    options: { allowTriggers: ["events.recount"] },
  },
  "rows that inherit from a child stay": { schema: OLD_ISSUES },
  "rows that inherit from a child go by their own key": {
    schema: `${OLD_ISSUES} ALTER TABLE old_issues ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE`,
  },
  "a link reaches inherited rows": {
    schema: OLD_ISSUES,
    options: { links: [{ from: "issues.project_id", to: "projects.id" }] },
    sql: "DELETE FROM issues WHERE project_id = 1; DELETE FROM projects WHERE id = 1",
  },
  "a key that matches the parent and an heir": { schema: OLD_PROJECTS },
  "a key that matches an heir only": {
    schema: OLD_PROJECTS,
    parent: { table: "projects", key: 3 },
    sql: "DELETE FROM projects WHERE id = 3",
  },
  "an heir as the parent": {
    schema: OLD_PROJECTS,
    parent: { table: "old_projects", key: 1 },
    sql: "DELETE FROM old_projects WHERE id = 1",
  },
});
