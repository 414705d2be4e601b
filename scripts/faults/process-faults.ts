import assert from "node:assert/strict";
import { migrate } from "../../src/worker/index.ts";
import { Stage, type StageOptions, type Venue } from "./stage.ts";
import { randomMoment, until } from "./wait.ts";

const WORKERS = 3;
const SLOTS = 4;
/** A killed worker's drains lie idle until its heartbeats are missed, so the others need more than they have slots for. */
const MOST_DRAINS = 80;

/** Each of three workers is killed at a random moment after it has got to work, and replaced. */
export function repeatedKills(venue: Venue, kills: number, options: StageOptions = {}): Promise<string> {
  return Stage.run(venue, options, async (stage) => {
    await migrate(stage.pool);
    const drains = Math.min(MOST_DRAINS, SLOTS * (WORKERS + kills));
    let feeding = stage.keepBusy(drains);
    let left = kills;
    const keepKilling = async (): Promise<void> => {
      let worker = stage.startWorker();
      while (left-- > 0) {
        feeding = feeding.then(() => stage.keepBusy(drains));
        await feeding;
        await worker.logged(/slice ended|drain completed/);
        await randomMoment(400);
        await worker.end("SIGKILL");
        worker = stage.startWorker();
      }
    };
    await Promise.all(Array.from({ length: WORKERS }, keepKilling));
    await stage.finished();
    const interrupted = await stage.workload.number("SELECT sum(retry_count) FROM pgdrain_boss.job");
    assert.ok(interrupted > 0, "No kill interrupted a job");
    return `${kills} kills interrupted ${interrupted} jobs`;
  });
}

/** A worker is frozen in the middle of a slice, and wakes while another is working on the same drain. */
export function frozenWorker(venue: Venue, rounds: number): Promise<string> {
  const settings = { budget: { time: "10 minutes" }, throttle: { rowsPerSecond: 5 * venue.issues } };
  return Stage.run(venue, { settings }, async (stage) => {
    const { workload } = stage;
    const slices = (): Promise<number> => workload.number("SELECT sum(slices) FROM pgdrain.drains");
    await migrate(stage.pool);
    let frozen = stage.startWorker();
    let longestMs = 0;
    for (let round = 1; round <= rounds; round++) {
      await workload.drainProjects(1, 7 * venue.issues);
      await stage.moved();
      await randomMoment(100);
      frozen.signal("SIGSTOP");
      const frozenAt = performance.now();
      const before = await slices();
      const successor = stage.startWorker();
      await until("another worker to take over", async () => (await slices()) > before);
      longestMs = Math.max(longestMs, performance.now() - frozenAt);
      await stage.moved();
      frozen.signal("SIGCONT");
      await stage.finished();
      if (round < rounds) await frozen.end("SIGKILL");
      frozen = successor;
    }
    return `${rounds} workers frozen until another had taken over, after ${Math.ceil(longestMs / 1000)} s at most`;
  });
}
