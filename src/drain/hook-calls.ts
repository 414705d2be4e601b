import type { Graph } from "../catalog/graph.ts";
import type { Table } from "../catalog/types.ts";
import type { FinishedDrain } from "../config/hooks.ts";
import type { Config } from "../config/schema.ts";
import { messageOf } from "../db/errors.ts";
import { DrainError } from "../errors.ts";
import { withTimeout } from "../timers.ts";
import { addTallies } from "./counts.ts";
import type { HookCall } from "./types.ts";

const HOOK_TIMEOUT_MS = 60_000;

/** The tables that have one, by their names in `hooks`. */
export function afterDeleteHooks({ hooks }: Config): string[] {
  return Object.keys(hooks).filter((name) => hooks[name]?.afterDelete);
}

export function hasAfterDelete(config: Config): boolean {
  return afterDeleteHooks(config).length > 0;
}

/** What a batch adds to its work's receipt, from the rows that went in each table with a hook. */
export function rowsByHook(graph: Graph, hooked: ReadonlyMap<Table, number>): Record<string, number> {
  const tallies = [...hooked].flatMap(([physical, rows]) =>
    graph.hooksOn(physical).map(({ name, beforeDelete }) => (beforeDelete ? { [`beforeDelete ${name}`]: rows } : {})),
  );
  return addTallies(...tallies);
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
