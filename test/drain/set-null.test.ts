import { below, PROJECTS, pointer, testCases, trigger } from "../support/twin.ts";

const ISSUES = PROJECTS + below("projects", "issues", 30);
const VISITS = PROJECTS + below("projects", "visits", 70, "SET NULL");

/** Tasks whose key to their owner shares its first column with their key to the project. */
const tasks = (action: string) => `${PROJECTS}
  CREATE TABLE owners (project_id int REFERENCES projects ON DELETE CASCADE, id int, PRIMARY KEY (project_id, id));
  CREATE TABLE tasks (
    id serial PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE, owner_id int,
    FOREIGN KEY (project_id, owner_id) REFERENCES owners ON DELETE ${action});
  CREATE INDEX ON tasks (project_id, owner_id);
  INSERT INTO owners SELECT id, n FROM projects, generate_series(1, 3) n;
  INSERT INTO tasks (project_id, owner_id) SELECT project_id, id FROM owners, generate_series(1, 25);`;

testCases({
  "SET NULL on the parent": { schema: VISITS, updated: { "public.visits": 70 } },
  "SET NULL further down": {
    schema: PROJECTS + below("projects", "issues", 3) + below("issues", "visits", 25, "SET NULL"),
    updated: { "public.visits": 75 },
  },
  "SET NULL leaves what lies below its rows": {
    schema: VISITS + below("visits", "clicks", 2),
    updated: { "public.visits": 70 },
  },
  "SET NULL twice on one row": {
    schema:
      ISSUES +
      below("issues", "visits", 2, "SET NULL") +
      pointer("visits", "came_from", "issues", "SET NULL", "issue_id"),
  },
  "SET NULL twice on one row, at two depths": {
    schema:
      ISSUES + below("issues", "visits", 2, "SET NULL") + pointer("visits", "project_id", "projects", "SET NULL", "1"),
  },
  "SET NULL on rows that are doomed too": {
    schema: ISSUES + below("issues", "notes", 2) + pointer("notes", "quoted_in", "projects", "SET NULL", "1"),
  },
  "SET NULL that a CHECK accepts": {
    schema: `${VISITS} ALTER TABLE visits ADD CHECK (project_id > 0)`,
    updated: { "public.visits": 70 },
  },
  "SET NULL on a NOT NULL column of rows that go first": {
    schema: `${ISSUES} ${below("projects", "states", 2)}
      ${pointer("issues", "state_id", "states", "SET NULL", "2 * project_id")}
      ALTER TABLE issues ALTER state_id SET NOT NULL`,
    updated: {},
  },
  "SET NULL with an UPDATE trigger that writes elsewhere": {
    schema: `${VISITS} CREATE TABLE history (visit int);
      ${trigger("remember", "AFTER UPDATE ON visits", "INSERT INTO history VALUES (OLD.id); RETURN NULL")}`,
    updated: { "public.visits": 70 },
  },
  "SET NULL with a column list": { schema: tasks("SET NULL (owner_id)"), since: 15 },
  "SET NULL with a column list, on rows that stay": {
    schema: tasks("SET NULL (owner_id)"),
    parent: { table: "owners", key: { project_id: 1, id: 2 } },
    sql: "DELETE FROM owners WHERE (project_id, id) = (1, 2)",
    updated: { "public.tasks": 25 },
    since: 15,
  },
  "SET NULL that shares the column of a cascade": { schema: tasks("SET NULL"), updated: {} },
  "SET NULL on a partition key": {
    schema: `${PROJECTS}
      CREATE TABLE visits (id int, project_id int REFERENCES projects ON DELETE SET NULL) PARTITION BY LIST (project_id);
      CREATE TABLE visits_known PARTITION OF visits FOR VALUES IN (1, 2);
      CREATE TABLE visits_other PARTITION OF visits DEFAULT;
      INSERT INTO visits SELECT n, n % 2 + 1 FROM generate_series(1, 100) n`,
    updated: { "public.visits": 50 },
  },
  "SET NULL on a column that another key follows ON UPDATE": {
    schema: `${ISSUES}
      CREATE TABLE slots (id int PRIMARY KEY, issue_id int UNIQUE REFERENCES issues ON DELETE SET NULL);
      CREATE TABLE bookings (id serial PRIMARY KEY, slot int REFERENCES slots (issue_id) ON UPDATE CASCADE);
      INSERT INTO slots SELECT id, id FROM issues;
      INSERT INTO bookings (slot) SELECT id FROM slots, generate_series(1, 3)`,
    updated: { "public.slots": 30, "public.bookings": 90 },
  },
  "SET DEFAULT to a row that stays": {
    schema: `${PROJECTS} ${below("projects", "visits", 70, "SET DEFAULT")} ALTER TABLE visits ALTER project_id SET DEFAULT 2`,
    updated: { "public.visits": 70 },
  },
  "SET DEFAULT without a default": {
    schema: PROJECTS + below("projects", "visits", 70, "SET DEFAULT"),
    updated: { "public.visits": 70 },
  },
  "SET DEFAULT to the default of a domain": {
    schema: `${PROJECTS} CREATE DOMAIN project_ref AS int DEFAULT 2;
      CREATE TABLE visits (id int, project_id project_ref REFERENCES projects ON DELETE SET DEFAULT);
      INSERT INTO visits SELECT n, 1 FROM generate_series(1, 50) n`,
    updated: { "public.visits": 50 },
  },
});

testCases({
  "a checked SET NULL from a table that stays, and that has children of its own": {
    schema: `${PROJECTS + below("projects", "issues", 50) + below("projects", "pins", 30, "SET NULL") + below("pins", "marks", 1)}
      ALTER TABLE pins ADD CHECK (project_id > 0);`,
  },
});
