import type { Forecast } from "../drain/forecast/rate.ts";
import type { ErrorCode } from "../error-codes.ts";
import type { Progress } from "../errors.ts";
import type { Wait } from "../throttle/wait.ts";

// The library's declarations reach this file, so it imports nothing of drizzle, whose own do not pass a type check.

export const DRAIN_STATUSES = ["queued", "running", "paused", "completed", "refused", "failed", "cancelled"] as const;
export type DrainStatus = (typeof DRAIN_STATUSES)[number];

export interface StoredError {
  readonly code: ErrorCode;
  readonly message: string;
}

export interface StoredWait extends Omit<Wait, "reason" | "retryInMs"> {
  readonly reason: Wait["reason"] | "hook" | "retry" | "paused" | "delay";
  /** It is what the last slice ended on, and may have passed since. */
  readonly isBetweenSlices?: boolean;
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

/** What the commands and the API show of any drain or run. */
export interface RecordView {
  readonly id: string;
  readonly status: DrainStatus;
  /** null in the queue. */
  readonly foreground: ForegroundProcess | null;
  readonly hooks: readonly HookView[];
  readonly progress: Forecast;
  readonly waiting: StoredWait | null;
  readonly error: StoredError | null;
  readonly requestedBy: string;
  readonly requestedAt: Date;
  readonly startedAt: Date | null;
  readonly finishedAt: Date | null;
}

export interface DrainView extends RecordView, Progress {
  readonly table: string;
  /** Empty for a bulk job, which alone has the next four. */
  readonly key: string | Record<string, string>;
  readonly matchedRows?: number;
  readonly missingKeys?: number;
  readonly unmatchedRows?: number;
  readonly skippedByKey?: Record<string, number>;
  readonly slices: number;
  readonly dueAt: Date | null;
  readonly progressAt: Date | null;
}
