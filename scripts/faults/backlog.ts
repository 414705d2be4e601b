import assert from "node:assert/strict";
import { migrate } from "../../src/worker/index.ts";
import { Stage, type Venue } from "./stage.ts";

/** Many small drains are requested after one huge one, and must not have to wait for its end. */
export function smallBehindHuge(venue: Venue, small: number, hugeIssues: number): Promise<string> {
  const settings = { batchSize: 1_000, budget: { rows: hugeIssues / 5 }, throttle: {} };
  return Stage.run(venue, { settings }, async (stage) => {
    const { workload } = stage;
    await migrate(stage.pool);
    await workload.drainProjects(1, hugeIssues);
    await workload.drainProjects(small, 2);
    await stage.pool.query("ANALYZE projects, issues, comments, bookmarks");
    stage.startWorker();
    await stage.finished();

    const hugeEnd = "(SELECT finished_at FROM pgdrain.drains ORDER BY id LIMIT 1)";
    const ahead = await workload.number(`SELECT count(*) FROM pgdrain.drains WHERE finished_at < ${hugeEnd}`);
    assert.ok(ahead >= small / 2, `Only ${ahead} of ${small} small drains finished before the huge one`);
    const seconds = await workload.number(
      "SELECT extract(epoch FROM max(finished_at) - min(started_at)) FROM pgdrain.drains",
    );
    return `${ahead} of ${small} small drains finished before the huge one, and all within ${Math.round(seconds)} s`;
  });
}
