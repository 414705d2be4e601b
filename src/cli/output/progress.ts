import { SingleBar } from "cli-progress";
import type { Logger } from "pino";
import type { Engine } from "../../drain/engine.ts";
import type { Done } from "../../drain/forecast/estimate.ts";
import type { Observer } from "../../drain/types.ts";
import { logFinding, logWait } from "../../observe/log.ts";
import { Meter, type Metered } from "../../observe/meter.ts";
import { findingsText, forecastText, printable } from "./format.ts";

interface Watcher extends Pick<Observer, "onWait" | "onNotice"> {
  afterCommit(batch: Done & { readonly table?: string }, seconds: number): void;
}

export interface ProgressReport extends Watcher {
  end(): Promise<void>;
}

interface Display extends Watcher {
  end(): void;
}

const LOG_EVERY_MS = 10_000;
const REDRAW_MS = 1_000;
const BAR_WIDTH = 16;

/** A bar on a terminal, and log lines elsewhere. */
export function reportProgress(logger: Logger, engine: Engine, subject: Metered): ProgressReport {
  const meter = new Meter(engine, subject);
  const display = process.stderr.isTTY ? progressBar(meter) : progressLog(logger, meter);
  return {
    onNotice: display.onNotice,
    afterCommit(batch, seconds): void {
      meter.committed(batch);
      display.afterCommit(batch, seconds);
    },
    onWait(wait): void | Promise<void> {
      meter.waits(wait);
      return display.onWait?.(wait);
    },
    end(): Promise<void> {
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
      process.stderr.write(`\r${findingsText([finding], process.stderr)}\n`);
    },
    end(): void {
      clearInterval(timer);
      bar.stop();
    },
  };
}

function progressLog(logger: Logger, meter: Meter): Display {
  let loggedAt = performance.now();
  return {
    afterCommit(batch, seconds): void {
      const isDue = performance.now() - loggedAt > LOG_EVERY_MS;
      if (isDue) loggedAt = performance.now();
      logger[isDue ? "info" : "debug"]({ batchTable: batch.table, ...meter.forecast, seconds }, "batch committed");
    },
    onWait: (wait) => logWait(logger, wait),
    onNotice: (finding) => logFinding(logger, finding),
    end: () => logger.flush(),
  };
}
