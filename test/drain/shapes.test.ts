import { below, PROJECTS, pointer, testCases, trigger } from "../support/twin.ts";

const ISSUES = PROJECTS + below("projects", "issues", 60);

/** Nodes 1 to `rows`, of which only those that `owned` picks point at the project themselves. */
function nodes(rows: number, action: string, parent: string, owned = "true", order = "n") {
  return `${PROJECTS}
    CREATE TABLE nodes (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE, parent_id int);
    INSERT INTO nodes SELECT n, CASE WHEN ${owned} THEN 1 END, ${parent} FROM generate_series(1, ${rows}) n ORDER BY ${order};
    INSERT INTO nodes VALUES (-1, 2, NULL), (-2, 2, -1);
    CREATE INDEX ON nodes (project_id);
    CREATE INDEX ON nodes (parent_id);
    ALTER TABLE nodes ADD FOREIGN KEY (parent_id) REFERENCES nodes ON DELETE ${action};`;
}
const PREVIOUS = "nullif(n - 1, 0)";
const SHUFFLED = "md5(n::text)";
const deep = { batchSize: 200 };

testCases({
  "a parent without children": { schema: PROJECTS },
  "one row more than a batch": { schema: PROJECTS + below("projects", "issues", 20) },
  "four levels": {
    schema:
      PROJECTS +
      below("projects", "boards", 2) +
      below("boards", "issues", 3) +
      below("issues", "notes", 6) +
      below("notes", "likes", 4),
  },
  "one heavy row among light ones": {
    schema: `${ISSUES} ${below("issues", "notes", 1)} INSERT INTO notes SELECT n, 33 FROM generate_series(1000, 1100) n`,
  },
  "a batch size of one": {
    schema: PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 2),
    options: { batchSize: 1 },
  },
  "a diamond": {
    schema:
      ISSUES +
      below("projects", "labels", 2) +
      below("issues", "tags", 2) +
      pointer("tags", "label_id", "labels", "CASCADE", "id % 4 + 1"),
  },
  "two cascades from one row to the parent": {
    schema: ISSUES + pointer("issues", "moved_from", "projects", "CASCADE", "id % 2 + 1"),
  },
  "a self-referencing tree": { schema: nodes(200, "CASCADE", "nullif(n / 3, 0)", "n = 1 OR n = 2") },
  "a tree whose root is the parent": {
    schema: nodes(200, "CASCADE", "nullif(n / 2, 0)"),
    parent: { table: "nodes", key: 2 },
    sql: "DELETE FROM nodes WHERE id = 2",
  },
  "a tree held by NO ACTION": { schema: nodes(120, "NO ACTION", "nullif(n / 3, 0)") },
  "a tree held by RESTRICT": { schema: nodes(120, "RESTRICT", "nullif(n / 3, 0)") },
  "a tree held by SET NULL": { schema: nodes(120, "SET NULL", "nullif(n / 3, 0)") },
  "one row that all its siblings protect": { schema: nodes(100, "NO ACTION", "nullif(1, n)") },
  "rows that point at themselves": { schema: nodes(60, "RESTRICT", "n") },
  "a deep CASCADE chain": { schema: nodes(2000, "CASCADE", PREVIOUS, "n = 1"), options: deep },
  "a deep shuffled CASCADE chain": { schema: nodes(2000, "CASCADE", PREVIOUS, "true", SHUFFLED), options: deep },
  "a deep NO ACTION chain": { schema: nodes(2000, "NO ACTION", PREVIOUS), options: deep },
  "a deep shuffled NO ACTION chain": { schema: nodes(2000, "NO ACTION", PREVIOUS, "true", SHUFFLED), options: deep },
  "a deep followed chain": {
    schema: nodes(2000, "NO ACTION", PREVIOUS, "n = 1"),
    options: { ...deep, follow: ["nodes.parent_id"] },
    sql: "DELETE FROM nodes WHERE id > 0; DELETE FROM projects WHERE id = 1",
  },
  "small CASCADE rings": { schema: nodes(100, "CASCADE", "(n - 1) / 5 * 5 + n % 5 + 1", "n % 5 = 0") },
  "small NO ACTION rings": { schema: nodes(100, "NO ACTION", "(n - 1) / 5 * 5 + n % 5 + 1") },
  "a CASCADE ring larger than a batch goes whole": {
    schema: nodes(30, "CASCADE", "n % 30 + 1", "n = 1") + below("nodes", "notes", 3),
    bound: 31,
  },
  "a NO ACTION ring larger than a batch goes whole": {
    schema: nodes(30, "NO ACTION", "n % 30 + 1") + below("nodes", "notes", 3),
    bound: 31,
  },
  "a ring whose cascade fits a batch, but not with what its triggers write": {
    schema: `${PROJECTS} ${below("projects", "issues", 1)} ${below("issues", "epics", 2)} ${below("epics", "notes", 7)}
      ${pointer("issues", "epic_id", "epics", "CASCADE", "2 * id - 1")} CREATE TABLE log (id int);
      ${trigger("logged", "AFTER DELETE ON notes", "INSERT INTO log VALUES (OLD.id), (OLD.id); RETURN NULL")}`,
    options: { allowTriggers: ["notes.logged"] },
  },
  "a cycle of two tables": {
    schema: ISSUES + below("issues", "notes", 2) + pointer("issues", "last_note", "notes", "CASCADE", "2 * id"),
  },
  "rows that protect their own child": {
    schema: ISSUES + below("issues", "notes", 2) + pointer("issues", "last_note", "notes", "RESTRICT", "2 * id"),
  },
  ...Object.fromEntries(
    ["CASCADE", "SET NULL", "RESTRICT", "NO ACTION DEFERRABLE INITIALLY DEFERRED"].map((action) => [
      `a parent that points at its own heavy child with ${action}`,
      {
        schema:
          PROJECTS +
          below("projects", "issues", 2) +
          below("issues", "notes", 40) +
          pointer("projects", "pinned", "issues", action, "2 * id"),
      },
    ]),
  ),
  "a cascade that leads on to another project": {
    schema: ISSUES + pointer("projects", "forked_from", "issues", "CASCADE", "CASE id WHEN 2 THEN 7 END"),
  },
  "sibling tables, of which one protects the other": {
    schema:
      ISSUES + below("projects", "states", 2) + pointer("issues", "state_id", "states", "RESTRICT", "2 * project_id"),
  },
  "sibling tables that protect each other": {
    schema:
      ISSUES +
      below("projects", "branches", 60) +
      pointer("issues", "branch_id", "branches", "NO ACTION", "id") +
      pointer("branches", "issue_id", "issues", "NO ACTION", "id"),
  },
  "a deeper protector on a deferred key": {
    schema:
      ISSUES +
      below("issues", "notes", 1) +
      below("notes", "likes", 1) +
      pointer("likes", "project_id", "projects", "NO ACTION DEFERRABLE INITIALLY DEFERRED", "(id - 1) / 60 + 1"),
  },
  "a deferred CASCADE": {
    schema:
      PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 30, "CASCADE DEFERRABLE INITIALLY DEFERRED"),
  },
});
