import { addTallies } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Tally } from "../drain/forecast/count.ts";
import type { Workload } from "../drain/forecast/estimate.ts";
import { expiryRequests, isExpired } from "./policy.ts";

/** The expired rows and today's orphans, with all below them. Those that the run has yet to orphan count once it has. */
export function runWorkload(engine: Engine, policy: string, cutoff: string): Workload {
  return async (counter) => {
    const tallies: Tally[] = [];
    for (const request of expiryRequests(engine.config, policy)) {
      const schema = engine.knownSchema(request);
      if (!schema && tallies.length === 0) throw new Error(`The schema for policy ${policy} has not been read yet.`);
      // A worker reads the schema of an orphan sweep only once it has a part in it.
      if (!schema) continue;
      const expiry = request.resolve(schema);
      tallies.push(
        await counter.inSelection(schema.graph, { source: expiry.source, where: isExpired(expiry, cutoff) }),
      );
    }
    return addTallies(...tallies);
  };
}
