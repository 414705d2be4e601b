import * as fc from "fast-check";
import { expect, test } from "vitest";
import { listArchives } from "../../src/archive/archives.ts";
import { checkRestore } from "../../src/archive/check.ts";
import { restore } from "../../src/archive/restore.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { total } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { migrateStore } from "../../src/store/migrations.ts";
import { storeOn } from "../../src/store/store.ts";
import { createDatabase } from "../support/database.ts";
import { Crash, outcomesOf, settingsShape } from "./referee.ts";

const COLUMNS = "id int NOT NULL, at timestamptz, team int, name text, score numeric(5, 1) DEFAULT 0, data json";
const LAYOUTS = [
  `CREATE TABLE t (${COLUMNS}, PRIMARY KEY (id)); CREATE INDEX ON t (at)`,
  `CREATE TABLE t (${COLUMNS}, PRIMARY KEY (id), size int GENERATED ALWAYS AS (length(name)) STORED)`,
  `CREATE TABLE t (${COLUMNS}, PRIMARY KEY (id)) PARTITION BY HASH (id); CREATE INDEX ON t (at);
   CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
   CREATE TABLE t1 PARTITION OF t (CHECK (score < 90)) FOR VALUES WITH (MODULUS 2, REMAINDER 1)`,
  `CREATE TABLE t (${COLUMNS})`,
];
const CONSTRAINTS = [
  "ALTER TABLE t ADD CHECK (name IS NOT NULL OR id % 9 > 0) NOT VALID",
  "ALTER TABLE t ADD FOREIGN KEY (team) REFERENCES teams",
  "ALTER TABLE t ALTER data SET NOT NULL",
  "CREATE UNIQUE INDEX ON t (name, id)",
  "CREATE UNIQUE INDEX ON only_t (name)",
];
/** None changes a row a second time. */
const VALUES = {
  name: ["NULL", "'gone'", "'gone-' || id", "left(name, 1)", "(SELECT label FROM teams WHERE teams.id = t.id % 3)"],
  score: ["DEFAULT", "round(score)", "1.26", "id * 3"],
  data: ["NULL", "'{}'", "json_build_object('id', id)"],
  team: ["NULL", "0", "id % 4"],
};
const IS_OLD = "at < now() - interval '7 days'";
const WAYS = [
  [{ column: "at", olderThan: "7 days" }, IS_OLD],
  [{ column: "at", olderThan: "7 days", where: "id % 4 > 0" }, `${IS_OLD} AND id % 4 > 0`],
  [{ expiresAt: "at + interval '7 days'" }, IS_OLD],
  [{ olderThan: "any", where: "id % 3 IN (SELECT id FROM teams WHERE id > 0)" }, "id % 3 > 0"],
  [{ column: "at", keepNewest: { rows: 5, per: [] } }, "5 <= (SELECT count(*) FROM t newer WHERE newer.at > t.at)"],
] as const;

const caseShape = fc.record({
  layout: fc.constantFrom(...LAYOUTS),
  constraints: fc.subarray(CONSTRAINTS, { maxLength: 2 }),
  days: fc.array(fc.constantFrom(null, 1, 2, 10, 10, 20, 30), { minLength: 5, maxLength: 40, size: "max" }),
  set: fc
    .record(Object.fromEntries(Object.entries(VALUES).map(([name, values]) => [name, fc.constantFrom(...values)])), {
      requiredKeys: [],
      noNullPrototype: true,
    })
    .filter((set) => Object.keys(set).length > 0),
  way: fc.constantFrom(...WAYS),
  settings: settingsShape,
  crashAt: fc.array(fc.nat({ max: 6 }), { maxLength: 2 }),
});

test("a policy's set does what the plain UPDATE does, or nothing if that fails, and a restore undoes it", {
  timeout: 0,
}, async () => {
  const db = await createDatabase("");
  await migrateStore(storeOn(db.pool));
  const client = await db.connect();
  const ROWS = "SELECT t::text AS row, xmin::text AS version FROM t ORDER BY id";
  const rowsOn = async (source = db.pool) => (await source.query(ROWS)).rows;
  const texts = (rows) => rows.map(({ row }) => row);

  const outcomes = await outcomesOf(
    caseShape,
    40,
    async ({ layout, constraints, days, set, way, settings, crashAt }) => {
      const rows = days.map((age, i) => `(${i + 1}, current_date - ${age}::int, ${i % 3}, 'n${i}', ${i}.5, '[${i}]')`);
      await db.query(`
      DROP TABLE IF EXISTS t, teams; DELETE FROM pgdrain.archives; DELETE FROM pgdrain.runs;
      CREATE TABLE teams (id int PRIMARY KEY, label text); INSERT INTO teams VALUES (0, 'a'), (1, 'b'), (2, NULL);
      ${layout}; INSERT INTO t VALUES ${rows};
      ${constraints.join(";").replace("only_t", layout.includes("PARTITION") ? "t0" : "t")}`);
      const before = await rowsOn();
      const update = `UPDATE t SET ${Object.entries(set).map((pair) => pair.join(" = "))} WHERE ${way[1]}`;
      const plain = await client.query(`BEGIN; ${update}`).then(
        () => rowsOn(client),
        () => undefined,
      );
      await client.query("ROLLBACK");

      // An update can be undone only where a key finds the row again.
      const archive = layout.includes("PRIMARY KEY") ? "1 day" : undefined;
      const old = { table: "t", ...way[0], set, archive, vacuum: false };
      const engine = new Engine(db.pool, parseConfig({ ...settings, retention: { old } }));
      const foreseen = await dryRun(engine, "old").catch((error) => error);
      let [attempts, updated] = [0, 0];
      const observer = {
        async beforeCommit() {
          if (crashAt.includes(attempts++)) throw new Crash();
        },
        afterCommit({ deletedByTable, updatedByTable }) {
          expect([deletedByTable, total(updatedByTable) <= settings.batchSize]).toEqual([{}, true]);
          updated += total(updatedByTable);
        },
      };
      const run = () => runInForeground(engine, "old", { observer }).catch((error) => ({ error }));
      let { error } = await run();
      for (let tries = crashAt.length; error?.code === "unexpected_error" && tries > 0; tries--)
        ({ error } = await run());

      const after = await rowsOn();
      if (!plain) {
        expect([error?.kind, error?.code, foreseen.code, after]).toEqual(["refused", "set_fails", "set_fails", before]);
        return "refused, and the plain UPDATE fails";
      }
      expect(error).toBeUndefined();
      expect(texts(after)).toEqual(texts(plain));
      const differing = (part: string) => after.filter((row, i) => row[part] !== before[i][part]).length;
      expect([updated, differing("version"), total(foreseen.updatedByTable)]).toEqual(Array(3).fill(differing("row")));
      if (!archive || updated === 0) return "same as the plain UPDATE";

      const restorer = new Engine(db.pool, parseConfig(settings));
      const result = await restore(restorer, await checkRestore(restorer, await listArchives(engine.db)), {});
      expect(result.status).toBe("restored");
      expect(texts(await rowsOn())).toEqual(texts(before));
      return "same as the plain UPDATE, and restored";
    },
  );
  expect(outcomes).toEqual(
    expect.arrayContaining(["refused, and the plain UPDATE fails", "same as the plain UPDATE, and restored"]),
  );
});
