import * as fc from "fast-check";
import { expect, test } from "vitest";
import { afterCommit, careOf, chunkSize, type Pace, START_PACE, TARGET_MS } from "../../src/rows/pace.ts";

const BATCH_SIZE = 25_000;

/** The median batch of a drain in which each takes one of `fixedMs` and `eachMs` for each row. */
async function medianBatch(fixedMs: number[], eachMs: number) {
  let pace = START_PACE;
  const drawn = await fc.sample(fc.noBias(fc.constantFrom(...fixedMs)), { seed: 1, numRuns: 1_000 });
  const batches = drawn.map((fixed) => {
    const rows = chunkSize(pace, BATCH_SIZE);
    const sample = { rows, load: rows, milliseconds: fixed + rows * eachMs };
    pace = afterCommit(pace, sample, BATCH_SIZE);
    return sample;
  });
  return batches.sort((one, other) => one.rows - other.rows)[batches.length / 2];
}

test("batches settle at the target time", async () => {
  expect((await medianBatch([2], 0.05)).milliseconds).toBeCloseTo(TARGET_MS, -1);
});

test("a fixed cost that jitters does not shrink batches to a few rows", async () => {
  expect((await medianBatch([10, 60, 70, 80, 90, 100, 110, 150], 0.05)).rows).toBeGreaterThan(200);
});

test.for([300, 800])("a fixed cost of %i ms keeps its time limit and its size when it is measured again", (fixedMs) => {
  let pace: Pace = { ...START_PACE, size: 1, isSlowRow: true };
  let small = 0;
  for (let batch = 0; batch < 300; batch++) {
    const rows = chunkSize(pace, 5_000);
    const milliseconds = fixedMs + rows * 0.002;
    expect(milliseconds).toBeLessThan(careOf(pace, false).milliseconds);
    if (rows < 5_000) small++;
    pace = afterCommit(pace, { rows, load: rows, milliseconds }, 5_000);
  }
  // Seven on the way up, and one for each measurement.
  expect(small).toBeLessThan(15);
});
