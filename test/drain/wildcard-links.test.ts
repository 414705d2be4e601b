import { expect, test } from "vitest";
import { drainSlice } from "../../src/drain/drain.ts";
import { planDrain } from "../../src/plan/drain.ts";
import { createDatabase } from "../support/database.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  engineOn,
  expectRefusal,
  PROJECT,
  PROJECTS,
  testCases,
} from "../support/twin.ts";

const loose = (...tables: string[]) => tables.map((table) => below("projects", table, 30, null)).join("");
const clear = (...tables: string[]) => tables.map((table) => `DELETE FROM ${table} WHERE project_id = 1;`).join("");
const links = [{ from: "*.project_id", to: "projects.id" }];

testCases({
  "each table of the schema with that column and no foreign key": {
    schema: `${PROJECTS} ${loose("runs")} ${below("projects", "invoices", 2, "SET NULL")}
      CREATE VIEW recent AS TABLE runs; CREATE SCHEMA other; CREATE TABLE other.runs AS TABLE runs;
      CREATE TABLE "Odd. name" (project_id bigint) PARTITION BY LIST (project_id);
      CREATE TABLE odd_rest PARTITION OF "Odd. name" DEFAULT; INSERT INTO "Odd. name" VALUES (1), (2);`,
    options: { links },
    sql: clear("runs", '"Odd. name"') + DELETE_PROJECT,
  },
  "a table's own link or detach entry wins": {
    schema: PROJECTS + loose("runs", "logs", "bills"),
    options: {
      links: [...links, { from: "logs.project_id", to: "projects.id", where: "id > 5" }],
      detach: ["bills.project_id"],
    },
    sql: `DELETE FROM logs WHERE project_id = 1 AND id > 5; UPDATE bills SET project_id = NULL WHERE project_id = 1; ${clear("runs")} ${DELETE_PROJECT}`,
  },
  "the parent's key has the same name": {
    schema: `${PROJECTS} ${loose("runs")} ALTER TABLE projects RENAME id TO project_id`,
    options: { links: [{ from: "*.project_id", to: "projects.project_id" }] },
    sql: clear("runs", "projects"),
  },
  "a composite key": {
    schema: `${PROJECTS} ${loose("runs", "logs")} ALTER TABLE runs ADD doomed bool DEFAULT true`,
    options: { links: [{ from: ["*.project_id", "*.doomed"], to: ["projects.id", "projects.doomed"] }] },
    sql: clear("runs") + DELETE_PROJECT,
  },
});

test("a table that is created after the schema was read is covered", async () => {
  const db = await createDatabase(PROJECTS + loose("runs"));
  const engine = engineOn(db, { links });
  await drainSlice(engine, PROJECT, {});
  await db.query(loose("logs"));
  const { deletedByTable } = await drainSlice(engine, { table: "projects", key: 2 }, {});
  expect(deletedByTable).toEqual({ "public.projects": 1, "public.runs": 30, "public.logs": 30 });
});

test("a misspelt column, or one of another type, is named", async () => {
  const db = await createDatabase(`${PROJECTS} ${loose("runs")} CREATE TABLE odd (project_id uuid)`);
  const message = async (from: string) =>
    (await expectRefusal(db, () => drainAll(db, { links: [{ from, to: "projects.id" }] }), "usage")).message;
  expect(await message("*.projectid")).toContain("Did you mean project_id");
  expect(await message("*.project_id")).toContain("public.odd.project_id");
});

test("a wildcard is never offered, since it stands for later tables too, and it ends the warnings", async () => {
  const db = await createDatabase(PROJECTS + loose("runs", "logs", "bills"));
  const offers = async (config = {}) => {
    const engine = engineOn(db, config);
    const { findings } = await planDrain(engine.db, await engine.schema({ table: ["projects"] }));
    return findings.flatMap(({ remedy }) => /"from": "(.*?)"/.exec(remedy)?.[1] ?? []);
  };
  expect(await offers()).toEqual(["bills.project_id", "logs.project_id", "runs.project_id"]);
  expect(await offers({ links })).toEqual([]);
});
