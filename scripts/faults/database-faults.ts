import { migrate } from "../../src/worker/index.ts";
import { startLocalServer } from "../postgres/index.ts";
import { Stage, type Venue } from "./stage.ts";
import { randomMoment } from "./wait.ts";

/** Strikes `times` times at two busy workers, each time after they have got going again. */
async function strike(stage: Stage, times: number, drains: number, fault: () => Promise<unknown>): Promise<void> {
  await migrate(stage.pool);
  await Promise.all([stage.startWorker(), stage.startWorker()].map((worker) => worker.logged(/worker started/)));
  for (let i = 0; i < times; i++) {
    await stage.keepBusy(drains);
    await stage.moved();
    await randomMoment(200);
    await fault();
  }
}

/** It needs a server of its own. */
export async function databaseCrashes(venue: Venue, crashes: number): Promise<string> {
  const server = await startLocalServer();
  try {
    return await Stage.run({ ...venue, serverUrl: server.url }, {}, async (stage) => {
      await strike(stage, crashes, 8, () => server.crash().then(server.start));
      return `${crashes} database crashes`;
    });
  } finally {
    await server.stop();
  }
}

export function killedConnections(venue: Venue, rounds: number): Promise<string> {
  return Stage.run(venue, { hasHook: true }, async (stage) => {
    let killed = 0;
    await strike(stage, rounds, 8, async () => {
      killed += await stage.workload.number(`
        SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'pg-drain'`);
    });
    return `${killed} connections killed in ${rounds} rounds`;
  });
}
