import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { migrate } from "../../src/worker/index.ts";
import { withPgBouncer } from "./pgbouncer.ts";
import { Stage, type Venue } from "./stage.ts";
import { until } from "./wait.ts";

const WARNING = 40;
const ERROR = 50;

/** Works drains, a retention run and the pruning of records through `url`, and allows no trouble in the log. */
async function workQuietly(stage: Stage, url: string, workers: number, drains: number): Promise<void> {
  await stage.keepBusy(drains);
  const started = Array.from({ length: workers }, () => stage.startWorker(url));
  await Promise.all(started.map((worker) => worker.logged(/worker started/)));
  await stage.finished();

  // The schedule would send this job once an hour.
  await stage.pool.query("INSERT INTO pgdrain_boss.job (name, retry_limit) VALUES ('prune', 0)");
  const pruned = (states: string): Promise<number> =>
    stage.workload.number(`SELECT count(*) FROM pgdrain_boss.job WHERE name = 'prune' AND state IN (${states})`);
  await until("the records to be pruned", () => pruned("'completed', 'failed'"));
  assert.equal(await pruned("'failed'"), 0, "Pruning failed");

  // Before PostgreSQL 17 no grant lets a role vacuum, and the run says so.
  const canVacuum = (await stage.workload.number("SHOW server_version_num")) >= 170_000;
  const trouble = stage.log
    .filter(({ level, msg }) => level >= ERROR || (level === WARNING && /^queue|denied/.test(msg)))
    .filter(({ code }) => canVacuum || code !== "vacuum_refused");
  assert.deepEqual(trouble, []);
}

export function throughPgBouncer(venue: Venue, drains: number): Promise<string> {
  return Stage.run(venue, { hasHook: true }, (stage) =>
    withPgBouncer(stage.url, async (url) => {
      await stage.command(["migrate"], url);
      await workQuietly(stage, url, 2, drains);
      return "migrated and worked through PgBouncer in transaction mode";
    }),
  );
}

export function leastPrivileges(venue: Venue, drains: number): Promise<string> {
  return Stage.run(venue, { hasHook: true }, async (stage) => {
    const login = { username: stage.name, password: randomUUID() };
    await migrate(stage.pool);
    await stage.pool.query(`
      CREATE ROLE ${login.username} LOGIN PASSWORD '${login.password}';
      REVOKE ALL ON SCHEMA public FROM PUBLIC;
      REVOKE TEMPORARY ON DATABASE ${stage.name} FROM PUBLIC`);
    await stage.pool.query(await stage.command(["doctor", "--grants", "--role", login.username]));
    await workQuietly(stage, Object.assign(new URL(stage.url), login).href, 1, drains);
    return "worked with only the grants that doctor prints";
  });
}
