import { AsyncLocalStorage } from "node:async_hooks";
import { it, onTestFinished, type TestContext } from "vitest";

const running = new AsyncLocalStorage<TestContext>();

/** A test that runs beside its neighbours, for those that mostly wait. The support's clean-ups still follow it. */
export function overlapping(name: string, test: () => Promise<void>) {
  it.concurrent(name, (context) => running.run(context, test));
}

/** vitest's own `onTestFinished` cannot tell overlapping tests apart. */
export function afterTest(cleanUp: () => void | Promise<void>) {
  (running.getStore()?.onTestFinished ?? onTestFinished)(cleanUp);
}
