import { expect } from "vitest";
import { Database } from "../../src/db/database.ts";
import { labelled } from "../../src/db/label.ts";
import { sql } from "../../src/db/sql.ts";
import { drain, enqueue } from "../../src/index.ts";
import { createQueue, EVENTS, POLICY } from "../queue/queue.ts";
import { createDatabase } from "../support/database.ts";
import { overlapping } from "../support/overlap.ts";

const KEY = "secret */ DROP TABLE seen; /*";

/** The trigger notes what pg_stat_activity would show of each DELETE. */
const watching = (table: string) => `
  CREATE TABLE IF NOT EXISTS seen (query text);
  CREATE OR REPLACE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO seen VALUES (current_query()); RETURN NULL; END';
  CREATE TRIGGER note AFTER DELETE ON ${table} EXECUTE FUNCTION note();`;

const USERS = `CREATE TABLE "a*/b" (name text PRIMARY KEY); INSERT INTO "a*/b" VALUES ('${KEY}'), ('other');
  ${watching('"a*/b"')}`;

overlapping("a queued drain's statements name it and its table, and never its key", async () => {
  const queue = await createQueue(USERS);
  const { id } = await enqueue(queue.db.pool, { table: '"a*/b"', key: KEY });
  await queue.worker({ parents: { '"a*/b"': {} } });
  expect((await queue.finished(BigInt(id))).status).toBe("completed");
  await drain(queue.db.pool, { table: '"a*/b"', key: "other" });
  const seen = (await queue.db.query("SELECT query FROM seen")).map(({ query }) => query);
  expect(seen.map((query) => query.split("*/")[0])).toEqual([
    `/* pg-drain drain=${id} table=public.%22a%2A%2Fb%22 `,
    "/* pg-drain table=%22a%2A%2Fb%22 ",
  ]);
  expect(seen.join()).not.toMatch(/secret|other/);
});

overlapping("a run's statements name it and its policy", async () => {
  const queue = await createQueue(EVENTS + watching("events"));
  const id = await queue.requestRun("old");
  await queue.worker({ parents: {}, retention: { old: POLICY }, allowTriggers: ["events.note"] });
  expect((await queue.runFinished(id)).status).toBe("completed");
  expect(await queue.db.query("SELECT DISTINCT split_part(query, '*/', 1) AS comment FROM seen")).toEqual([
    { comment: `/* pg-drain run=${id} policy=old table=events ` },
  ]);
});

overlapping("no name ends the comment or opens another, and work at the same time keeps its own", async () => {
  const db = new Database((await createDatabase("SELECT")).pool);
  const names = ["*/ SELECT 2; --", "/* '$1\n\0", "zürich", "x".repeat(5_000)];
  const sent = await Promise.all(
    names.map((policy) => labelled({ policy }, () => db.read((tx) => tx.value(sql`SELECT current_query()`)))),
  );
  const values = sent.map((text) => /^\/\* pg-drain policy=([\w.%-]+) \*\/ SELECT current_query\(\)$/.exec(text)?.[1]);
  expect(values.map(decodeURIComponent)).toEqual(names.map((name) => name.slice(0, 130)));
  expect(await db.read((tx) => tx.value(sql`SELECT current_query()`))).toBe("SELECT current_query()");
});
