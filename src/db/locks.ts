import { pause } from "../timers.ts";
import { isLockConflict } from "./errors.ts";

const LONGEST_WAIT_MS = 120_000;
const RETRY_MS = 200;

/** Repeats work that changes nothing until the locks in its way have gone. A slice has its own way of waiting. */
export async function outwaitLocks<Result>(work: () => Promise<Result>): Promise<Result> {
  for (const deadline = performance.now() + LONGEST_WAIT_MS; ; await pause(RETRY_MS)) {
    try {
      return await work();
    } catch (error) {
      if (!isLockConflict(error) || performance.now() > deadline) throw error;
    }
  }
}

/** For work that changes nothing, and has no budget to keep. Each step says whether all is done. */
export async function stepToEnd(work: { step(): Promise<boolean> }): Promise<void> {
  while (!(await outwaitLocks(() => work.step())));
}
