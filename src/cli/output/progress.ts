import { SingleBar } from "cli-progress";
import type { Logger } from "pino";
import type { Engine } from "../../drain/engine.ts";
import type { Done } from "../../drain/forecast/estimate.ts";
import type { Observer } from "../../drain/types.ts";
import type { Finding } from "../../errors.ts";
import { groupFindings, WHERE_TO_LOOK } from "../../findings/summary.ts";
import { logFinding, logWait } from "../../observe/log.ts";
import { Meter, type Metered } from "../../observe/meter.ts";
import { counted, findingsText, forecastText, printable } from "./format.ts";

export interface ProgressReport extends Pick<Observer, "onWait" | "onNotice" | "onRecord"> {
  afterCommit(batch: Done & { readonly table?: string }, seconds?: number): void;
  end(): Promise<void>;
}

const LOG_EVERY_MS = 10_000;
const REDRAW_MS = 1_000;
const BAR_WIDTH = 16;

const NOTICES_A_KIND = 2;

/** Shows the first few warnings of each kind, and at the end how many more there were. */
function notices(logger: Logger): { add(finding: Finding): void; end(): void } {
  const seen: Finding[] = [];
  const show = (finding: Finding): void => {
    if (process.stderr.isTTY) {
      // A progress bar may stand there.
      process.stderr.clearLine(0);
      process.stderr.write(`\r${findingsText([finding], { stream: process.stderr })}\n`);
    } else logFinding(logger, finding);
  };
  return {
    add(finding): void {
      const same = seen.filter(({ code }) => code === finding.code);
      if (same.some(({ problem }) => problem === finding.problem)) return;
      if (same.length < NOTICES_A_KIND) show(finding);
      seen.push(finding);
    },
    end(): void {
      for (const { findings } of groupFindings(seen)) {
        const [next, ...others] = findings.slice(NOTICES_A_KIND);
        const problem = `${counted(others.length + 1, "more warning")} of this kind, ${next?.code}.`;
        if (next) show(others.length > 0 ? { ...next, problem, remedy: WHERE_TO_LOOK } : next);
      }
    },
  };
}

/** For warnings that come before the work starts. */
export function warn(logger: Logger, findings: readonly Finding[]): void {
  const { add, end } = notices(logger);
  for (const finding of findings) add(finding);
  end();
}

/** A bar on a terminal, and log lines elsewhere, which say `event`. */
export function reportProgress(
  logger: Logger,
  engine: Engine,
  subject: Metered,
  event = "batch committed",
): ProgressReport {
  const meter = new Meter(engine, subject);
  const bar = process.stderr.isTTY ? progressBar(meter) : undefined;
  const warnings = notices(logger);
  let loggedAt = performance.now();
  const log = (facts: object): void => {
    const isDue = performance.now() - loggedAt > LOG_EVERY_MS;
    if (isDue) loggedAt = performance.now();
    logger[isDue ? "info" : "debug"](facts, event);
  };
  return {
    onNotice: warnings.add,
    afterCommit(batch, seconds): void {
      meter.committed(batch);
      if (bar) bar.show(batch.table ?? "");
      else log({ batchTable: batch.table, ...meter.forecast, seconds });
    },
    onWait: (wait) => (bar ? bar.show(wait ? `waiting: ${wait.detail}` : "") : logWait(logger, wait)),
    onRecord: (id) => meter.recordedAs(id),
    end(): Promise<void> {
      warnings.end();
      bar?.end();
      return meter.end();
    },
  };
}

function progressBar(meter: Meter): { show(note: string): void; end(): void } {
  const bar = new SingleBar({
    format: (_options, _values, { line }) => line,
    clearOnComplete: true,
    gracefulExit: false,
  });
  let note = "checking";
  const line = (): string => {
    const { forecast } = meter;
    // The estimate can be low, and the bar must not say that it is done.
    const filled = Math.min(BAR_WIDTH - 1, Math.ceil((BAR_WIDTH * forecast.rows) / (forecast.estimatedRows ?? 1)));
    const gauge = forecast.estimatedRows && "█".repeat(filled).padEnd(BAR_WIDTH, "░");
    return [gauge, forecastText(forecast), printable(note)].filter(Boolean).join("  ");
  };
  const show = (latest = note): void => {
    note = latest;
    bar.update(0, { line: line() });
  };
  bar.start(1, 0, { line: line() });
  const timer = setInterval(show, REDRAW_MS);
  return {
    show,
    end(): void {
      clearInterval(timer);
      bar.stop();
    },
  };
}
