import { expect, test } from "vitest";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";

test("a dry run names the partitions that a run would drop", async () => {
  const db = await createDatabase(`
    CREATE TABLE metrics (at timestamptz) PARTITION BY RANGE (at);
    CREATE TABLE metrics_old PARTITION OF metrics FOR VALUES FROM ('2000-01-01') TO ('2001-01-01');
    CREATE TABLE metrics_new PARTITION OF metrics FOR VALUES FROM ('2001-01-01') TO (MAXVALUE);`);
  const old = { table: "metrics", column: "at", olderThan: "30 days", dropPartitions: true };
  const config = { retention: { old } };
  const { stdout } = await runCommand(["retention", "run", "old", "--dry-run"], { url: db.url, config });
  expect(stdout).toContain("Partitions to drop: public.metrics_old.");
});
