import type pg from "pg";
import { expect } from "vitest";
import type { Config } from "../../src/index.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { type RunOptions, runPolicy } from "../../src/retention/run.ts";
import type { TestDatabase } from "../support/database.ts";
import { engineOn, expectLikeSql } from "../support/twin.ts";

export type Policy = Partial<NonNullable<Config["retention"]>[string]>;

/** Job n ended n days and a half ago, so the policy's ten days expire those from 10 on. */
export const jobs = (rows = 60) => `
  CREATE TABLE jobs (id int PRIMARY KEY, ended timestamptz, status text NOT NULL DEFAULT 'done');
  CREATE INDEX ON jobs (ended);
  INSERT INTO jobs SELECT n, now() - (n + 0.5) * interval '1 day' FROM generate_series(1, ${rows}) n;`;
export const DELETE_EXPIRED = "DELETE FROM jobs WHERE id >= 10";

export function engineFor(source: { pool: pg.Pool }, policy: Policy = {}, config: Config = {}) {
  const old = { table: "jobs", column: "ended", olderThan: "10 days", vacuum: false, ...policy };
  return engineOn(source, { budget: { rows: 60 }, ...config, retention: { old } });
}

export async function expire(source: { pool: pg.Pool }, policy?: Policy, config?: Config, options?: RunOptions) {
  const { result, error } = await runPolicy(engineFor(source, policy, config), "old", options);
  if (error) throw error;
  return result;
}

/** The run must amount to `sql`, and the dry run before it must have said so. */
export async function expectRunLike(db: TestDatabase, sql: string, policy?: Policy, config?: Config) {
  const foreseen = await dryRun(engineFor(db, policy, config), "old");
  const result = await expectLikeSql(db, sql, () => expire(db, policy, config), config?.batchSize);
  expect(foreseen.deletedByTable, "the dry run").toEqual(result.deletedByTable);
  expect(foreseen.skippedByKey, "the dry run").toEqual(result.skippedByKey);
  expect(result.partialRows).toEqual([]);
  return result;
}

/** For a policy with no `column` and `olderThan` unless it gives them. */
export const only = (policy: Policy): Policy => ({ column: undefined, olderThan: undefined, ...policy });

/** SQL for a UUID of this version, whose first bits are this time. */
export const uuidAt = (time: string, version = 7) =>
  `(lpad(to_hex((extract(epoch FROM ${time}) * 1000)::bigint), 12, '0') || '${version}0008' || left(md5(random()::text), 15))::uuid`;

/** Partition n of `table` holds what is 5n to 5n + 5 days old. `as` turns a time into a value of the key. */
export const partitions = (table: string, count: number, as = (time: string) => time) => `
  DO $$ BEGIN FOR n IN 0..${count - 1} LOOP
    EXECUTE format('CREATE TABLE ${table}_%s PARTITION OF ${table} FOR VALUES FROM (%L) TO (%L)', n,
      ${as("now() - (5 * n + 5) * interval '24 hours'")}, ${as("now() - 5 * n * interval '24 hours'")});
  END LOOP; END $$;`;
