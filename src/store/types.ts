import type { Forecast } from "../drain/forecast/rate.ts";
import type { Progress } from "../errors.ts";
import type { Wait } from "../throttle/wait.ts";

// The library's declarations reach this file, so it imports nothing of drizzle, whose own do not pass a type check.

export const DRAIN_STATUSES = ["queued", "running", "paused", "completed", "refused", "failed", "cancelled"] as const;
export type DrainStatus = (typeof DRAIN_STATUSES)[number];
export type RunStatus = Exclude<DrainStatus, "paused">;

export interface StoredError {
  readonly code: string;
  readonly message: string;
}

export interface StoredWait extends Omit<Wait, "reason" | "retryInMs"> {
  readonly reason: Wait["reason"] | "hook" | "retry" | "paused" | "delay";
}

/** Where foreground work runs. */
export interface ForegroundProcess {
  readonly host: string;
  readonly pid: number;
}

/** A hook that has returned, with the rows that it was given. `onFinished` has neither a table nor rows. */
export interface HookView {
  readonly hook: "beforeDelete" | "afterDelete" | "onFinished";
  readonly table: string | null;
  readonly rows: number | null;
}

/** A drain, as the commands and the API show it. */
export interface DrainView extends Progress {
  readonly id: string;
  readonly table: string;
  /** Empty for a bulk job, which alone has the next three. */
  readonly key: string | Record<string, string>;
  readonly matchedRows?: number;
  readonly missingKeys?: number;
  readonly skippedByKey?: Record<string, number>;
  readonly status: DrainStatus;
  /** null for a drain in the queue. */
  readonly foreground: ForegroundProcess | null;
  readonly slices: number;
  readonly hooks: readonly HookView[];
  readonly progress: Forecast;
  readonly waiting: StoredWait | null;
  readonly error: StoredError | null;
  readonly requestedBy: string;
  readonly requestedAt: Date;
  readonly dueAt: Date | null;
  readonly startedAt: Date | null;
  readonly progressAt: Date | null;
  readonly finishedAt: Date | null;
}
