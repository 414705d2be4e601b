import { expect, test } from "vitest";
import { drain, type SavedState } from "../../src/index.ts";
import { Census, type FoundAt } from "../../src/preflight/census.ts";
import { Preflight } from "../../src/preflight/preflight.ts";
import { startPreflight } from "../../src/preflight/state.ts";
import { parentRoot } from "../../src/rows/root.ts";
import { createDatabase } from "../support/database.ts";
import { below, duringBatch, engineOn, errorOf, PROJECT, PROJECTS, trigger } from "../support/twin.ts";

test("a long preflight is sliced, with a small state, and changes nothing", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 12_000)}
    ${below("issues", "invoices", 0, "RESTRICT")} INSERT INTO invoices VALUES (1, 12000)`);
  const states: SavedState[] = [];
  const loop = async () => {
    for (;;) {
      const slice = await drain(db.pool, PROJECT, { batchSize: 20, budget: { time: "1ms" }, state: states.at(-1) });
      if (slice.status === "completed") return;
      states.push(slice.state);
    }
  };
  expect(await errorOf(loop())).toMatchObject({ kind: "refused", code: "protected" });
  expect(states.length).toBeGreaterThan(4);
  expect(Math.max(...states.map((state) => JSON.stringify(state).length))).toBeLessThan(2_000);
  expect(await db.count("issues")).toBe(24_000);
});

test("a protected row is found although the application keeps updating it", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 12_000)}
    ${below("issues", "invoices", 0, "RESTRICT")} INSERT INTO invoices VALUES (1, 12000)`);
  const engine = engineOn(db);
  const schema = await engine.schema({ table: ["projects"] });
  const state = startPreflight();
  const preflight = new Preflight(engine.db, schema, parentRoot(schema, { id: "1" }), state);
  while (!(await preflight.step())) await db.query("UPDATE issues SET project_id = 1 WHERE id = 12000");
  expect(state.findings).toMatchObject([{ code: "protected" }]);
});

test("a branch without a key that can block is not read", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 5_000)}
    ${below("issues", "visits", 1, "SET NULL")} ${below("projects", "bills", 1)} ${below("bills", "invoices", 0, "RESTRICT")}`);
  const client = await db.connect();
  let rowsRead = 0;
  client.connection.on("dataRow", () => rowsRead++);
  const stop = new AbortController();
  const observer = duringBatch(() => stop.abort());
  expect((await drain(client, PROJECT, { batchSize: 20, observer, signal: stop.signal })).status).toBe("over_budget");
  expect(rowsRead).toBeLessThan(1_000);
});

test("a preflight that goes on from its state misses no row that was updated in place", async () => {
  const db = await createDatabase(`${PROJECTS}
    CREATE TABLE issues (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE, seen int) WITH (fillfactor = 45);
    CREATE INDEX ON issues (project_id);
    INSERT INTO issues SELECT n, 1 FROM generate_series(1, 6000) n;
    ${below("issues", "invoices", 0, "RESTRICT")}`);
  await db.query("UPDATE issues SET seen = 1 WHERE id % 2 = 0");
  const engine = engineOn(db);
  const schema = await engine.schema({ table: ["projects"] });
  const { graph } = schema;
  const plan = { graph, root: parentRoot(schema, { id: "1" }), limit: 5_000, follows: () => true };
  let visited = 0;
  const visit = (_: unknown, found: readonly FoundAt[]) => {
    visited += found.reduce((rows, { count }) => rows + count, 0);
  };
  const state = {};
  while (!(await new Census(engine.db, { ...plan, visit }, state).step()));
  expect(visited).toBe(6000);
});

test("a rehearsal that the application's updates keep running into goes on in smaller pages", async () => {
  const conflict = "IF (SELECT count(*) FROM changed) > 20 THEN RAISE serialization_failure; END IF; RETURN NULL";
  const db = await createDatabase(`${PROJECTS} ${below("projects", "visits", 100, "SET NULL")}
    ${trigger("busy", "AFTER UPDATE ON visits REFERENCING NEW TABLE AS changed", conflict, "STATEMENT")}`);
  expect(await drain(db.pool, PROJECT, { batchSize: 20, budget: { time: "20s" } })).toMatchObject({
    status: "completed",
    updatedByTable: { "public.visits": 100 },
  });
});
