import type { Logger } from "pino";
import type { Wait } from "../drain/types.ts";
import { describeFinding, type Finding } from "../errors.ts";

export function logFinding(logger: Logger, finding: Finding): void {
  logger[finding.severity === "error" ? "error" : "warn"]({ code: finding.code }, describeFinding(finding));
}

/** Keeping to a configured rate is no trouble, and would be reported all day. */
export function logWait(logger: Logger, wait: Wait | undefined): void {
  if (wait && wait.reason !== "rate")
    logger.warn({ reason: wait.reason, blockingPid: wait.blockingPid }, `waiting: ${wait.detail}`);
}
