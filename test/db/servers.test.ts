import { cpSync, symlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createPool } from "../../src/db/pool.ts";
import { drain, plan } from "../../src/index.ts";
import { checkout, temporaryFolder } from "../package/consumer.ts";
import { createDatabase } from "../support/database.ts";
import { FAST, likeSql, tree } from "../support/fast-cascade.ts";
import { afterTest } from "../support/overlap.ts";
import { errorOf, expectRefusal, PROJECT, PROJECTS, trigger } from "../support/twin.ts";

/** As on Supabase, SET may change the replication role and set_config may not. */
const ONLY_BY_SET = `
  ALTER FUNCTION pg_catalog.set_config RENAME TO real_set_config;
  CREATE FUNCTION pg_catalog.set_config(text, text, bool) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    IF $1 = 'session_replication_role' THEN RAISE insufficient_privilege; END IF;
    RETURN real_set_config($1, $2, $3);
  END $$;`;

test("where only SET may change the replication role, plan promises what the drain gets", async () => {
  const always = `${trigger("noted", "AFTER DELETE ON notes", "RETURN NULL")} ALTER TABLE notes ENABLE ALWAYS TRIGGER noted;`;
  const db = await createDatabase(tree(20, 2) + always);
  const options = { ...FAST, allowTriggers: ["notes.noted"] };
  const heldBack = async () =>
    (await plan(db.pool, PROJECT, options)).findings.filter(({ code }) => code === "fast_cascade_held_back");
  expect(await heldBack()).toEqual([]);
  await db.query(ONLY_BY_SET);
  expect(await heldBack()).toMatchObject([{ problem: expect.stringContaining("public.notes") }]);
  expect(JSON.stringify(await heldBack())).not.toContain("ENABLE ALWAYS TRIGGER");

  const replica = db.openPool({ options: "-c session_replication_role=replica" });
  expect((await plan(replica, { table: "projects" }, options)).findings).toContainEqual(
    expect.objectContaining({ code: "replica_session" }),
  );
  await likeSql(db, options);
});

test("a pg that cannot send a batch is refused", async () => {
  const db = await createDatabase(PROJECTS);
  const folder = temporaryFolder();
  cpSync(join(checkout, "node_modules/pg"), join(folder, "pg"), { recursive: true });
  symlinkSync(join(checkout, "node_modules"), join(folder, "node_modules"));
  const { Pool } = createRequire(import.meta.url)(join(folder, "pg"));
  const [pipelined, plain] = [true, false].map((pipeline) => new Pool({ connectionString: db.url, pipeline }));
  afterTest(async () => void (await Promise.all([pipelined.end(), plain.end()])));
  expect((await expectRefusal(db, () => drain(pipelined, PROJECT), "usage")).message).toContain("another copy of pg");

  // Up to 8.1, pg's connection had a writer of its own.
  const old = db.openPool().on("connect", (client) => Object.assign(Reflect.get(client, "connection"), { writer: {} }));
  expect((await expectRefusal(db, () => drain(old, PROJECT), "usage")).message).toContain("8.1 or older");

  await drain(plain, PROJECT);
  await drain(db.openPool({ pipeline: true }), { table: "projects", key: 2 });
  expect(await db.count("projects")).toBe(0);
});

test("target_session_attrs is checked for each new connection", async () => {
  const db = await createDatabase(PROJECTS);
  const planWith = (wanted: string, readOnly: string) => {
    const pool = createPool(
      1,
      `${db.url}?target_session_attrs=${wanted}&options=-c%20default_transaction_read_only%3D${readOnly}`,
    );
    afterTest(() => pool.end());
    return plan(pool, { table: "projects" });
  };
  for (const wanted of ["any", "primary", "prefer-standby", "read-only"]) await planWith(wanted, "on");
  await planWith("read-write", "off");
  await expect(planWith("read-write", "on")).rejects.toThrow(
    "the session is read-only, and target_session_attrs is read-write",
  );
  await expect(planWith("standby", "off")).rejects.toThrow("no standby");
  expect(await errorOf((async () => planWith("master", "off"))())).toMatchObject({ code: "invalid_database_url" });
});
