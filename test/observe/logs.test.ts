import { pino } from "pino";
import { expect, test, vi } from "vitest";
import { storeOn } from "../../src/store/store.ts";
import { runOnce } from "../../src/worker/index.ts";
import { newerSchemaCheck } from "../../src/worker/upkeep.ts";
import { createMigratedDatabase } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { MAIL } from "./support.ts";

const LATER_MIGRATION = `INSERT INTO pgdrain.migrations (hash, created_at)
  SELECT 'later', max(created_at) + 1 FROM pgdrain.migrations`;

function recordingLogger() {
  const lines = [];
  return { lines, logger: pino({}, { write: (line) => lines.push(JSON.parse(line)) }) };
}

test("a drain logs its start once, and its duration however it ends", async () => {
  const db = await createMigratedDatabase(MAIL);
  await db.query("SELECT pgdrain.enqueue('mailboxes', address) FROM mailboxes ORDER BY address");
  const { lines, logger } = recordingLogger();
  const parents = { mailboxes: { where: "address LIKE 'ada%'" } };
  const before = Date.now();
  await runOnce({ pool: db.pool, config: { parents, batchSize: 100, budget: { rows: 100 } }, logger });
  const of = (id: string) => lines.filter(({ drainId, msg }) => drainId === id && msg.startsWith("drain "));
  expect(of("1").map(({ msg }) => msg)).toEqual(["drain started", "drain completed"]);
  expect(of("1")[1].slice).toBeGreaterThan(1);
  expect(of("2").map(({ msg }) => msg)).toEqual(["drain started", "drain refused"]);
  for (const { seconds } of [of("1")[1], of("2")[1]]) {
    expect(seconds).toBeGreaterThan(0);
    expect(seconds).toBeLessThan((Date.now() - before) / 1000);
  }
});

test("a worker says once that the schema is newer, whether that happens before its start or after", async () => {
  const db = await createMigratedDatabase();
  const running = recordingLogger();
  const check = newerSchemaCheck(storeOn(db.pool), running.logger);
  await check();
  expect(running.lines).toEqual([]);
  await db.query(LATER_MIGRATION);
  await check();
  await check();

  const starting = recordingLogger();
  await runOnce({ pool: db.pool, config: {}, logger: starting.logger });
  for (const { lines } of [running, starting])
    expect(lines.filter(({ code }) => code === "schema_newer")).toMatchObject([{ level: 40 }]);
});

test("an embedded worker honours LOG_LEVEL, and starts in spite of a level that it lacks", async () => {
  const db = await createMigratedDatabase();
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  afterTest(() => {
    write.mockRestore();
    vi.unstubAllEnvs();
  });
  const logAt = async (level: string) => {
    vi.stubEnv("LOG_LEVEL", level);
    write.mockClear();
    await runOnce({ pool: db.pool, config: {} });
    return write.mock.calls.join();
  };
  expect(await logAt("WARN")).not.toContain("worker started");
  expect(await logAt("verbose")).toMatch(/LOG_LEVEL is one of.*worker started/s);
});
