import { vi } from "vitest";
import { afterTest } from "./overlap.ts";

/**
 * Stops the clock that sizes batches, for a test that counts batches or round trips: a busy machine would take more.
 * Timers and the server's timeouts still run. The clock is the process's, so the test must not overlap others.
 */
export function stopClock() {
  const stopped = vi.spyOn(performance, "now").mockReturnValue(performance.now());
  afterTest(() => stopped.mockRestore());
}
