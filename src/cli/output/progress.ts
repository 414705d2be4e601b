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

interface Watcher extends Pick<Observer, "onWait" | "onNotice"> {
  afterCommit(batch: Done & { readonly table?: string }, seconds?: number): void;
}

export interface ProgressReport extends Watcher, Pick<Observer, "onRecord"> {
  end(): Promise<void>;
}

interface Display extends Watcher {
  onNotice(finding: Finding): void;
  end(): void;
}

const LOG_EVERY_MS = 10_000;
const REDRAW_MS = 1_000;
const BAR_WIDTH = 16;

const NOTICES_A_KIND = 2;

/** Passes on the first few warnings of each kind, and at the end how many more there were. */
class Notices {
  readonly #show: (finding: Finding) => void;
  readonly #seen: Finding[] = [];

  constructor(show: (finding: Finding) => void) {
    this.#show = show;
  }

  add(finding: Finding): void {
    const same = this.#seen.filter(({ code }) => code === finding.code);
    if (same.some(({ problem }) => problem === finding.problem)) return;
    if (same.length < NOTICES_A_KIND) this.#show(finding);
    this.#seen.push(finding);
  }

  end(): void {
    for (const { findings } of groupFindings(this.#seen)) {
      const [next, ...others] = findings.slice(NOTICES_A_KIND);
      const problem = `${counted(others.length + 1, "more warning")} of this kind, ${next?.code}.`;
      if (next) this.#show(others.length > 0 ? { ...next, problem, remedy: WHERE_TO_LOOK } : next);
    }
  }
}

/** For warnings that come before the work starts. */
export function warn(logger: Logger, findings: readonly Finding[]): void {
  const notices = new Notices((finding) =>
    process.stderr.isTTY
      ? console.error(findingsText([finding], { stream: process.stderr }))
      : logFinding(logger, finding),
  );
  for (const finding of findings) notices.add(finding);
  notices.end();
}

/** A bar on a terminal, and log lines elsewhere, which say `event`. */
export function reportProgress(
  logger: Logger,
  engine: Engine,
  subject: Metered,
  event = "batch committed",
): ProgressReport {
  const meter = new Meter(engine, subject);
  const display = process.stderr.isTTY ? progressBar(meter) : progressLog(logger, meter, event);
  const notices = new Notices(display.onNotice);
  return {
    onNotice: (finding) => notices.add(finding),
    afterCommit(batch, seconds): void {
      meter.committed(batch);
      display.afterCommit(batch, seconds);
    },
    onWait: display.onWait,
    onRecord: (id) => meter.recordedAs(id),
    end(): Promise<void> {
      notices.end();
      display.end();
      return meter.end();
    },
  };
}

function progressBar(meter: Meter): Display {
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
    afterCommit: (batch) => show(batch.table ?? ""),
    onWait: (wait) => show(wait ? `waiting: ${wait.detail}` : ""),
    onNotice(finding): void {
      process.stderr.clearLine(0);
      process.stderr.write(`\r${findingsText([finding], { stream: process.stderr })}\n`);
    },
    end(): void {
      clearInterval(timer);
      bar.stop();
    },
  };
}

function progressLog(logger: Logger, meter: Meter, event: string): Display {
  let loggedAt = performance.now();
  return {
    afterCommit(batch, seconds): void {
      const isDue = performance.now() - loggedAt > LOG_EVERY_MS;
      if (isDue) loggedAt = performance.now();
      logger[isDue ? "info" : "debug"]({ batchTable: batch.table, ...meter.forecast, seconds }, event);
    },
    onWait: (wait) => logWait(logger, wait),
    onNotice: (finding) => logFinding(logger, finding),
    end: () => logger.flush(),
  };
}
