import type { FinishedDrain } from "../config/hooks.ts";
import type { Config } from "../config/schema.ts";
import { messageOf } from "../db/errors.ts";
import { DrainError } from "../errors.ts";
import { withTimeout } from "../timers.ts";
import type { HookCall } from "./types.ts";

const HOOK_TIMEOUT_MS = 60_000;

/** The tables that have one, by their names in `hooks`. */
export function afterDeleteHooks({ hooks }: Config): string[] {
  return Object.keys(hooks).filter((name) => hooks[name]?.afterDelete);
}

export function hasAfterDelete(config: Config): boolean {
  return afterDeleteHooks(config).length > 0;
}

async function call(subject: string, hook: (() => unknown) | undefined, timeout = HOOK_TIMEOUT_MS): Promise<void> {
  try {
    if (!hook)
      throw new Error(
        "the configuration no longer has it. Put it back, even if it does nothing, or give its new name in pgdrain.deliveries.hook",
      );
    await withTimeout(hook, timeout, () => new Error(`it did not return within ${timeout} ms`));
  } catch (error) {
    throw new DrainError("failed", "hook_failed", `The ${subject} failed: ${messageOf(error)}.`);
  }
}

export function callAfterDelete({ hooks }: Config, { hook, rows }: HookCall): Promise<void> {
  const { afterDelete, timeout } = hooks[hook] ?? {};
  return call(`afterDelete hook of ${hook}`, afterDelete && (() => afterDelete(rows)), timeout);
}

export function callOnFinished({ onFinished }: Config, drain: FinishedDrain): Promise<void> {
  return call("onFinished hook", () => onFinished?.(drain));
}
