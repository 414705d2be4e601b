import { rowsChanged } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Workload } from "../drain/forecast/estimate.ts";
import { plannedRows } from "../drain/forecast/planner.ts";
import { expiryRequests, isCandidate, isExpired, type Resolved } from "./policy.ts";

/** The expired rows and today's orphans, with all below them. Those that the run has yet to orphan count once it has. */
export function runWorkload(engine: Engine, policy: string, cutoff: string): Workload {
  const known = (): Resolved[] =>
    expiryRequests(engine.config, policy).flatMap((request, i) => {
      const schema = engine.knownSchema(request);
      // A worker reads the schema of an orphan sweep only once it has a part in it.
      if (!schema && i > 0) return [];
      if (!schema) throw new Error(`The schema for policy ${policy} has not been read yet.`);
      return { schema, expiry: request.resolve(schema) };
    });
  return {
    async left(counter): Promise<number> {
      let rows = 0;
      for (const { schema, expiry } of known()) {
        const expired = { source: expiry.source, where: isExpired(expiry, cutoff) };
        rows += await counter.inSelection(schema.graph, expired, expiry.setting);
      }
      return rows;
    },
    async guess(tx, done): Promise<number | undefined> {
      const { expiry } = known()[0] as Resolved;
      const taken = done.deletedByTable[expiry.source.table.label];
      if (!taken || expiry.newest) return undefined;
      const expired = await plannedRows(tx, { source: expiry.source, where: isCandidate(expiry, cutoff) });
      return (expired * rowsChanged(done)) / taken;
    },
  };
}
