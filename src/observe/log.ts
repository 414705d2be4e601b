import { type Logger, pino } from "pino";
import { describeFinding, type Finding } from "../errors.ts";
import type { Wait } from "../throttle/wait.ts";

const LEVELS = Object.keys(pino.levels.values);
export const LOG_LEVELS = `LOG_LEVEL is one of ${LEVELS.join(", ")} or silent.`;

/** The level that LOG_LEVEL asks for, or undefined if there is no such level. */
export function logLevel(): string | undefined {
  const level = process.env.LOG_LEVEL?.toLowerCase() || "info";
  return [...LEVELS, "silent"].includes(level) ? level : undefined;
}

export function logFinding(logger: Logger, finding: Finding): void {
  logger[finding.severity === "error" ? "error" : "warn"]({ code: finding.code }, describeFinding(finding));
}

/** Keeping to a configured rate is no trouble, and would be reported all day. */
export function logWait(logger: Logger, wait: Wait | undefined): void {
  if (wait && wait.reason !== "rate")
    logger.warn({ reason: wait.reason, blockingPid: wait.blockingPid }, `waiting: ${wait.detail}`);
}

const REPEAT_AFTER_MS = 600_000;

/** pg-boss repeats a warning every few seconds with new figures. Its `data` can hold a job's payload, so that is left out. */
export function queueWarningLogger(logger: Logger): (warning: { message: string }) => void {
  const loggedAt = new Map<string, number>();
  return ({ message }) => {
    for (const [kind, time] of loggedAt) if (performance.now() - time > REPEAT_AFTER_MS) loggedAt.delete(kind);
    const kind = message.replace(/[\d.,]+/g, "");
    if (loggedAt.has(kind)) return;
    loggedAt.set(kind, performance.now());
    logger.warn({ code: "queue_warning" }, `queue: ${message.replace(/^Warning: /, "")}`);
  };
}
