import * as fc from "fast-check";
import { addCounts } from "../../src/drain/counts.ts";
import type { Observer, SavedState } from "../../src/drain/types.ts";
import { type Arena, type Contents, changedRows } from "./arena.ts";
import type { World } from "./world.ts";

/** A case that takes this long, even on a busy machine, will never end. */
export const ENDLESS_MS = 60_000;

export const settingsShape = fc.record({
  batchSize: fc.oneof(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 3, max: 12 }), fc.integer({ min: 1, max: 40 })),
  budget: fc.record({
    rows: fc.oneof(fc.integer({ min: 1, max: 20 }), fc.constant(1_000)),
    time: fc.constantFrom("30s", "30s", "30s", "1 ms"),
  }),
  connections: fc.constantFrom(1, 1, 2),
  fastCascade: fc.boolean(),
  throttle: fc.constant({ replicaLag: false as const }),
});

export class Crash extends Error {}

/** Watches every commit. It measures each by the rows themselves, and not by the counters that the drainer uses. */
export function referee(arena: Arena, world: World, start: Contents, crashAt: number[] = []) {
  let committed = start;
  let pending = start;
  let attempts = 0;
  const seen = {
    commits: [] as { rows: number; isLast: boolean }[],
    counts: addCounts(),
    state: undefined as SavedState | undefined,
  };
  const observer: Observer = {
    async beforeCommit(tx) {
      if (crashAt.includes(attempts++)) throw new Crash();
      pending = await arena.contents(world, "ours", tx);
    },
    afterCommit(batch) {
      const isRoot = (name: string) => world.roots.some((root) => name === `t0 ${root.id}`);
      const isLast = [...committed.keys()].some((name) => isRoot(name) && !pending.has(name));
      seen.commits.push({ rows: changedRows(committed, pending), isLast });
      seen.counts = addCounts(seen.counts, batch);
      seen.state = batch.state;
      committed = pending;
    },
  };
  return { observer, seen };
}

/** Runs a seeded property that names each case's outcome. Prints how often each came up, and gives their names. */
export async function outcomesOf<Inputs>(
  shape: fc.Arbitrary<Inputs>,
  runs: number,
  check: (inputs: Inputs) => Promise<string>,
) {
  const counts: Record<string, number> = {};
  const property = fc.asyncProperty(shape, async (inputs) => {
    const outcome = await check(inputs);
    counts[outcome] = (counts[outcome] ?? 0) + 1;
  });
  await fc.assert(property, {
    // Work that takes no signal could otherwise hang the suite, and not say with which case.
    plugins: [fc.timeout(2 * ENDLESS_MS)],
    seed: Number(process.env.PROPERTY_SEED ?? 1),
    numRuns: Number(process.env.PROPERTY_RUNS) || runs,
    path: process.env.PROPERTY_PATH,
    endOnFailure: !process.env.PROPERTY_SHRINK,
  });
  console.log(counts);
  return Object.keys(counts);
}
