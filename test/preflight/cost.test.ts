import { expect, test } from "vitest";
import { drain, type SavedState } from "../../src/index.ts";
import { createDatabase } from "../support/database.ts";
import { below, duringBatch, errorOf, PROJECT, PROJECTS } from "../support/twin.ts";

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
