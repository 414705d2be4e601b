import { expect, test } from "vitest";
import { usageError } from "../../src/errors.ts";
import { admitDrains, claimDrain, failDrain } from "../../src/store/drains.ts";
import { storeOn } from "../../src/store/store.ts";
import { forgetLostJobs, takeUndispatched, WORK } from "../../src/store/work.ts";
import { createMigratedDatabase } from "../support/database.ts";

const REQUESTS = 1_000;

test.for([0, 300])("a burst costs the same for each request, with statistics of %i finished drains", async (old) => {
  const db = await createMigratedDatabase(`
    CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects SELECT generate_series(1, ${REQUESTS});
    ALTER TABLE pgdrain.drains SET (autovacuum_enabled = off); ALTER TABLE pgdrain_boss.job_common SET (autovacuum_enabled = off);
    INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by, status, finished_at, due_at, dispatched, is_parent_gone)
    SELECT 'public.projects', jsonb_build_object('id', -n), 'me', 'completed', now(), now(), true, true FROM generate_series(1, ${old}) n;
    INSERT INTO pgdrain_boss.job (name, state, policy) SELECT 'drains', 'completed', 'exclusive' FROM pgdrain.drains`);
  await db.query("VACUUM ANALYZE pgdrain.drains, pgdrain_boss.job");
  const client = await db.connect();
  const store = storeOn(client);
  const counter = `SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int AS rows FROM pg_class
    WHERE relnamespace::regnamespace::text ~ '^pgdrain'`;
  async function rowsRead(work: () => Promise<unknown>) {
    await client.query("BEGIN");
    const before = (await client.query(counter)).rows[0].rows;
    await work();
    const after = (await client.query(counter)).rows[0].rows;
    await client.query("COMMIT");
    return after - before;
  }

  const requestAll = () => client.query("SELECT pgdrain.enqueue('projects', id::text) FROM projects");
  expect(await rowsRead(requestAll)).toBeLessThan(10 * REQUESTS);
  expect(await rowsRead(requestAll)).toBeLessThan(10 * REQUESTS);
  await admitDrains(store, "public.projects", 0);
  const [lost, ...sent] = await takeUndispatched(store, WORK.drains, REQUESTS);
  await client.query(
    "INSERT INTO pgdrain_boss.job (name, policy, singleton_key) SELECT 'drains', 'exclusive', unnest($1::text[])",
    [sent.map(String)],
  );
  expect(await rowsRead(() => forgetLostJobs(store))).toBeLessThan(10 * REQUESTS);
  expect(await db.query("SELECT id FROM pgdrain.drains WHERE NOT dispatched")).toEqual([{ id: String(lost) }]);
  expect(await rowsRead(() => claimDrain(store, lost as bigint))).toBeLessThan(20);
  expect(await rowsRead(() => failDrain(store, lost as bigint, usageError("code", "text")))).toBeLessThan(20);
});
