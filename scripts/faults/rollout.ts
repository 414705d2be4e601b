import assert from "node:assert/strict";
import { migrate } from "../../src/worker/index.ts";
import { Stage, type Venue } from "./stage.ts";
import { until } from "./wait.ts";
import type { WorkerProcess } from "./worker-process.ts";
import { SETTINGS } from "./workload.ts";

const { events } = SETTINGS.retention;

/** It lists no parent, and its version of the policy has no schedule and would take the rows that must stay. */
const OLD = { parents: {}, retention: { events: { ...events, olderThan: "1 ms" } } };
const NEW = { retention: { events: { ...events, schedule: "0 0 29 2 *" } } };

/** Requests wait 20 s for a worker that allows them. On a busy machine, one can take longer than that to start. */
const RENEW_REQUESTS = ["drains", "runs"]
  .map(
    (table) => `UPDATE pgdrain.${table} SET requested_at = now() WHERE id IN (
      SELECT id FROM pgdrain.${table} WHERE finished_at IS NULL AND requested_at < now() - interval '10 s'
      FOR NO KEY UPDATE SKIP LOCKED)`,
  )
  .join(";");

/** Workers with an old and a new configuration come and go, with requests that only the new one allows. */
export function rollingChange(venue: Venue, rounds: number): Promise<string> {
  return Stage.run(venue, { settings: NEW }, async (stage) => {
    const started = async (worker: WorkerProcess): Promise<WorkerProcess> => {
      const renewing = setInterval(() => stage.pool.query(RENEW_REQUESTS).catch(() => {}), 1_000);
      await worker.logged(/worker started/).finally(() => clearInterval(renewing));
      return worker;
    };
    const schedules = (): Promise<number> =>
      stage.workload.number("SELECT count(*) FROM pgdrain_boss.schedule WHERE key = 'events'");
    await migrate(stage.pool);
    const oldConfig = await stage.writeConfig("old.config.mjs", OLD);
    const startOld = (): Promise<WorkerProcess> => started(stage.startWorker(stage.url, oldConfig));

    let old = await startOld();
    await stage.keepBusy(3);
    await until("the old worker to pass the run on", () =>
      stage.workload.number("SELECT count(*) FROM pgdrain.runs WHERE waiting IS NOT NULL"),
    );
    let current = await started(stage.startWorker());
    for (let round = 0; round < rounds; round++) {
      await stage.keepBusy(3);
      await stage.moved();
      await old.end(round % 2 === 0 ? "SIGTERM" : "SIGKILL");
      old = await startOld();
      assert.equal(await schedules(), 1, "An old worker removed the schedule");

      await stage.keepBusy(3);
      await current.end("SIGTERM");
      current = await started(stage.startWorker());
    }
    await stage.finished();
    assert.equal(await schedules(), 1, "The schedule was lost");
    return `${2 * rounds} restarts with an old and a new configuration side by side`;
  });
}
