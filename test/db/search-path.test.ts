import { expect, test } from "vitest";
import { drain, plan } from "../../src/index.ts";
import { partitions } from "../retention/support.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { below, expectRefusal, PROJECT, PROJECTS, trigger } from "../support/twin.ts";

const APPLICATION = `${PROJECTS} ${below("projects", "issues", 30)} ${below("issues", "notes", 2, "NO ACTION")}
  ${below("projects", "visits", 3, "SET NULL")} ${below("projects", "views", 3, null)}
  ${trigger("noted", "AFTER DELETE ON notes", "RETURN NULL")}
  CREATE TABLE metrics (at timestamptz) PARTITION BY RANGE (at); CREATE INDEX ON metrics (at); ${partitions("metrics", 4)}
  INSERT INTO metrics SELECT now() - (n + 0.5) * interval '24 hours' FROM generate_series(0, 19) n;`;

const CONFIG = {
  batchSize: 20,
  parents: { projects: { archive: "1 day", where: "doomed" } },
  follow: ["notes.issue_id"],
  links: [{ from: "*.project_id", to: "projects.id" }],
  ignore: ["metrics.at"],
  allowTriggers: ["notes.noted"],
  retention: { old: { table: "metrics", column: "at", olderThan: "7 days", dropPartitions: true } },
};

const EXTENSIONS = "intarray citext hstore ltree cube pg_trgm btree_gist btree_gin isn seg intagg pgcrypto tablefunc"
  .split(" ")
  .map((name) => `CREATE EXTENSION ${name};`)
  .join(" ");

const failing = (signature: string, type: string) =>
  `CREATE FUNCTION early.${signature} RETURNS ${type} LANGUAGE plpgsql AS $$ BEGIN RAISE 'called early.${signature}'; END $$;`;
const operator = (symbol: string, left: string, right: string, type = "bool") =>
  `${failing(`compare(${left}, ${right})`, type).replace("compare", `"${symbol}"`)}
   CREATE OPERATOR early.${symbol} (LEFTARG = ${left}, RIGHTARG = ${right}, FUNCTION = early."${symbol}");`;

/** An empty table for each of the server's, and functions and operators that fit our catalog queries as well as its own or better. */
const SHADOWS = `CREATE SCHEMA early;
  DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT relname FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind IN ('r', 'v') LOOP
      EXECUTE format('CREATE VIEW early.%I AS SELECT 1 AS shadow', name);
    END LOOP; END $$;
  ${failing("format(text, name, name)", "text")} ${failing("format_type(oid, int)", "text")} ${failing("quote_ident(name)", "text")}
  ${failing("to_regclass(text)", "regclass")} ${failing("pg_get_expr(pg_node_tree, oid)", "text")} ${failing("unnest(int2[])", "int2")}
  ${failing("pg_partition_root(regclass)", "regclass")} ${failing("pg_is_in_recovery()", "bool")}
  ${operator("=", "name", "name")} ${operator("=", '"char"', '"char"')} ${operator("=", "int2", "int2")}
  ${operator("&&", "int2[]", "int2[]")} ${operator("&", "int2", "int4", "int4")} ${operator("!~", "name", "text")}`;

test("every command works beside extensions, and with a schema that is searched before pg_catalog", async () => {
  const db = await createMigratedDatabase(APPLICATION + EXTENSIONS + SHADOWS);
  const before = await db.contents();
  const url = `${db.url}?options=-c%20search_path%3Dpublic,early,pg_catalog`;
  const run = async (command: string, expected = 0) => {
    const { code, stdout, stderr } = await runCommand(command.split(" "), { url, config: CONFIG });
    expect(code, `${command}\n${stdout}\n${stderr}`).toBe(expected);
  };
  await run("doctor");
  await run("doctor --grants");
  await run("plan projects 1");
  await run("export projects 1 --to exported");
  await run("run projects 1 --yes");
  expect([await db.count("notes"), await db.count("views")]).toEqual([60, 3]);
  await run("verify projects 1 --value x", 1);
  await run("restore 1 --yes");
  expect(await db.contents()).toEqual(before);
  // pg-boss calls this one by its bare name.
  await db.query("DROP FUNCTION IF EXISTS early.to_regclass");
  await run("migrate");
  await run("enqueue projects 2 --yes");
  await run("retention enqueue old --yes");
  await run("worker --once");
  expect([
    await db.count("projects"),
    await db.count("metrics"),
    await db.count("pg_inherits", "inhparent = 'metrics'::regclass"),
  ]).toEqual([1, 7, 2]);
});

test("a lone client must say which schema it means, where two have the table", async () => {
  const db =
    await createDatabase(`${PROJECTS} CREATE SCHEMA staging; CREATE TABLE staging.projects (id int PRIMARY KEY);
    INSERT INTO staging.projects VALUES (1), (2); CREATE TABLE boards (id int PRIMARY KEY); INSERT INTO boards VALUES (1)`);
  const client = await db.connect();
  afterTest(() => client.end());
  const link = { from: "boards.id", to: "projects.id" };
  for (const work of [
    () => drain(client, PROJECT),
    () => plan(client, PROJECT),
    () => drain(client, { table: "staging.projects", key: 1 }, { links: [link] }),
  ]) {
    expect(await expectRefusal(db, work, "usage")).toMatchObject({
      code: "ambiguous_table",
      message: expect.stringContaining("public.projects or staging.projects"),
    });
  }
  await drain(client, { table: "boards", key: 1 });
  await drain(client, { table: "staging.projects", key: 1 });
  await drain(db.pool, PROJECT);
  await client.query("SET search_path = staging");
  await drain(client, { table: "projects", key: 2 });
  expect([await db.count("boards"), await db.count("staging.projects"), await db.count("projects", "id = 2")]).toEqual([
    0, 0, 1,
  ]);
});
