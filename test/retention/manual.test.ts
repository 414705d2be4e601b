import { expect } from "vitest";
import { codeBlocks } from "../package/consumer.ts";
import { createQueue } from "../queue/queue.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, until } from "../support/database.ts";
import { followBlocks, readPage } from "../support/manual.ts";
import { overlapping } from "../support/overlap.ts";
import { partitions, uuidAt } from "./support.ts";

const blocks = codeBlocks(readPage("docs/guides/retention.md"))
  .filter(({ language, code }) => language === "jsonc" && /^"\w+": \{/.test(code))
  .map(({ code }) => code);
const retention: Record<string, { table: string; set?: object }> = JSON.parse(`{${blocks.join(",")}}`);

const AGE = "now() - (n + 0.5) * interval '24 hours'";
const ROWS = "FROM generate_series(0, 199) n";
const SCHEMA = `
  CREATE TABLE traces AS SELECT n, ${uuidAt(AGE)} AS id ${ROWS};
  CREATE TABLE spans AS SELECT n, (extract(epoch FROM ${AGE}) * 1e9)::bigint AS started ${ROWS};
  CREATE TABLE builds AS SELECT n, n % 2 AS project_id, ${AGE} AS created_at ${ROWS};
  CREATE TABLE sessions AS SELECT n, ${AGE} + interval '72 hours' AS expires_at ${ROWS};
  CREATE TABLE customers (id, keep) AS VALUES (0, NULL), (1, interval '240 hours');
  CREATE TABLE events AS SELECT n, n % 2 AS customer_id, ${AGE} AS created_at ${ROWS};
  CREATE TABLE blobs AS SELECT n, n AS id ${ROWS};
  CREATE TABLE attachments AS SELECT generate_series(0, 19) AS blob_id;
  CREATE TABLE visits AS SELECT n, ${AGE} AS at, '192.0.2.1' AS ip ${ROWS};
  CREATE TABLE metrics (n int, at timestamptz) PARTITION BY RANGE (at); ${partitions("metrics", 8)}
  INSERT INTO metrics SELECT n, ${AGE} ${ROWS} WHERE n < 40;`;

/** For each policy of the manual: the rows that it keeps, and how many go. */
const OUTCOMES: Record<string, [string, number]> = {
  old_traces: ["n < 7", 193],
  old_spans: ["n < 7", 193],
  old_builds: ["n < 100", 100],
  old_sessions: ["n < 3", 197],
  old_events: ["n < 10 OR customer_id = 0", 95],
  unused_blobs: ["n < 20", 180],
  old_visits: ["(n < 30) = (ip IS NOT NULL)", 170],
  old_metrics: ["n < 30", 10],
};

async function expectOutcome(db, name: string, { deletedByTable, updatedByTable }) {
  const [[kept, gone], { table, set }] = [OUTCOMES[name], retention[name]];
  const taken = { [`public.${table}`]: gone };
  expect([deletedByTable, updatedByTable], name).toEqual(set ? [{}, taken] : [taken, {}]);
  expect(await db.count(table, `NOT (${kept})`), name).toBe(0);
}

overlapping("the guide's first steps keep 30 days", async () => {
  const db = await createDatabase(SCHEMA);
  const [opening] = readPage("docs/guides/retention.md").split("\n## ");
  expect(await followBlocks(opening, { db })).toContain("CREATE INDEX");
  expect([await db.count("events"), await db.count("events", "n < 30")]).toEqual([30, 30]);
});

overlapping("the manual's policies run from the command", async () => {
  expect(Object.keys(retention)).toEqual(Object.keys(OUTCOMES));
  const db = await createDatabase(SCHEMA);
  for (const name of Object.keys(retention)) {
    const { stdout } = await runCommand(["retention", "run", name, "--yes", "--json"], {
      url: db.url,
      config: { retention },
    });
    await expectOutcome(db, name, JSON.parse(stdout));
  }
  expect(await db.count("pg_inherits")).toBe(6);
});

overlapping("and on workers, which vacuum only the partitions that lost rows", async () => {
  const queue = await createQueue(SCHEMA);
  const partly = { table: "metrics", column: "at", olderThan: "27 days" };
  const config = { parents: {}, retention: { ...retention, partly } };
  await Promise.all([queue.worker(config), queue.worker(config)]);
  const runs = Object.entries(retention).map(async ([name, policy]) => {
    const run = await queue.runFinished(await queue.requestRun(name, policy));
    expect(run).toMatchObject({ status: "completed", overdueSeconds: 0 });
    await expectOutcome(queue.db, name, run);
  });
  await Promise.all(runs);
  expect(await queue.db.count("pg_inherits", "inhparent = 'metrics'::regclass")).toBe(6);

  await queue.runFinished(await queue.requestRun("partly", partly));
  const vacuumed = "SELECT relname FROM pg_stat_user_tables WHERE relname ~ '^metrics' AND vacuum_count > 0";
  await until(async () => (await queue.db.query(vacuumed)).length > 0);
  expect(await queue.db.query(vacuumed)).toEqual([{ relname: "metrics_5" }]);
});
