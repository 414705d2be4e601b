import { matchesGlob, relative } from "node:path";
import { defineConfig } from "vitest/config";
import { BaseSequencer, parseCLI, type TestSpecification } from "vitest/node";

/** `npm test` leaves these out, unless it is given a path. `npm run test:all` gives it one that all files match. */
const SLOW = [
  "test/package/install.test.ts",
  "test/faults/faults.test.ts",
  "test/bench.test.ts",
  "test/demo.test.ts",
  "test/examples.test.ts",
  "test/**/*manual.test.ts",
  "test/property/*.test.ts",
  "test/orm/*.test.ts",
  "test/drain/headway.test.ts",
  "test/queue/{rollout,recovery}.test.ts",
  "test/db/silence.test.ts",
  "test/cli/cost.test.ts",
];
const hasPath = parseCLI(["vitest", ...process.argv.slice(2)]).filter.length > 0;

/** Without earlier timings vitest starts with the largest files, and the small, slow ones would run alone at the end. */
class SlowestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isSlow = ({ moduleId }: TestSpecification): number =>
      Number(SLOW.some((glob) => matchesGlob(relative(import.meta.dirname, moduleId), glob)));
    return (await super.sort(files)).sort((one, other) => isSlow(other) - isSlow(one));
  }
}

/** It only ends a test that hangs, so a busy machine must not reach it. */
const HUNG_AFTER_MS = 300_000;

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    exclude: hasPath ? [] : SLOW,
    globalSetup: "test/support/global-setup.ts",
    // Each has a server, and many files start worker processes of their own. Some mostly wait.
    maxWorkers: 4,
    // No test mocks a module or leaves a global changed, so files can share what a process has loaded.
    isolate: false,
    sequence: { sequencer: SlowestFirst },
    testTimeout: HUNG_AFTER_MS,
    hookTimeout: HUNG_AFTER_MS,
  },
});
