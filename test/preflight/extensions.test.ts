import { expect, test } from "vitest";
import { DELETE_EXPIRED, expectRunLike, expire, jobs } from "../retention/support.ts";
import { createDatabase } from "../support/database.ts";
import { below, expectRefusal } from "../support/twin.ts";

// The extensions are not installed. These tables have the names and columns that their manuals give.
const CATALOGS = `${jobs(12)} ${below("jobs", "steps", 1)} CREATE TABLE others (); CREATE TABLE chunk () INHERITS (jobs);
  CREATE SCHEMA timescaledb_information;
  CREATE TABLE timescaledb_information.chunks
    (hypertable_schema name, hypertable_name name, chunk_schema name, chunk_name name, is_compressed boolean);
  SET allow_system_table_mods = on; CREATE TABLE pg_catalog.pg_dist_partition (logicalrelid regclass, partmethod "char");`;
const chunkOf = (table: string, isCompressed: boolean) =>
  `INSERT INTO timescaledb_information.chunks VALUES ('public', '${table}', 'public', '${table === "jobs" ? "chunk" : "x"}', ${isCompressed});`;
const distributed = (table: string) => `INSERT INTO pg_dist_partition VALUES ('${table}', 'h');`;

test.for([
  ["a hypertable with a compressed chunk", chunkOf("jobs", true), "jobs", "compressed_chunks", "public.jobs"],
  ["that chunk itself", chunkOf("jobs", true), "chunk", "compressed_chunks", "public.jobs"],
  ["one below the policy's table", chunkOf("steps", true), "jobs", "compressed_chunks", "public.steps"],
  ["a Citus table", distributed("jobs"), "jobs", "citus_table", "public.jobs"],
  ["a Citus table below the policy's", distributed("steps"), "jobs", "citus_table", "public.steps"],
] as const)("%s is refused", async ([, entry, table, code, name]) => {
  const db = await createDatabase(CATALOGS + entry);
  const error = await expectRefusal(db, () => expire(db, { table }));
  expect(error).toMatchObject({ code, message: expect.stringContaining(name) });
});

test("uncompressed chunks, and such tables elsewhere, stop nothing", async () => {
  const db = await createDatabase(CATALOGS + chunkOf("jobs", false) + chunkOf("others", true) + distributed("others"));
  await expectRunLike(db, DELETE_EXPIRED);
});
