import { SingleBar } from "cli-progress";
import type { Logger } from "pino";
import { total } from "../../drain/counts.ts";
import type { Observer } from "../../drain/types.ts";
import { logFinding, logWait } from "../../observe/log.ts";
import { findingsText, number, printable } from "./format.ts";

export interface ProgressReport extends Observer {
  end(): void;
}

const LOG_EVERY_MS = 10_000;

/** A bar on a terminal, and log lines elsewhere. `estimate` gives the expected rows, where there is a guess. */
export async function reportProgress(logger: Logger, estimate?: () => Promise<number>): Promise<ProgressReport> {
  return process.stderr.isTTY ? progressBar(await estimate?.().catch(() => undefined)) : progressLog(logger);
}

function progressBar(expected: number | undefined): ProgressReport {
  const format = expected
    ? "{bar} about {percentage}%  {rows} rows  {duration_formatted}  {note}"
    : "{rows} rows  {duration_formatted}  {note}";
  const bar = new SingleBar({
    format,
    barsize: 24,
    clearOnComplete: true,
    gracefulExit: false,
    barCompleteChar: "█",
    barIncompleteChar: "░",
  });
  let rows = 0;
  const show = (note: string): void => {
    // The estimate can be low, and the bar must not say that it is done.
    bar.setTotal(Math.max(expected ?? 1, Math.ceil(rows / 0.99)));
    bar.update(rows, { rows: number(rows), note: printable(note) });
  };
  bar.start(expected ?? 1, 0, { rows: 0, note: "checking" });
  return {
    afterCommit(batch): void {
      rows += total(batch.deletedByTable);
      show(batch.table);
    },
    onWait: (wait) => show(wait ? `waiting: ${wait.detail}` : ""),
    onNotice(finding): void {
      process.stderr.clearLine(0);
      process.stderr.write(`\r${findingsText([finding], process.stderr)}\n`);
    },
    end: () => bar.stop(),
  };
}

function progressLog(logger: Logger): ProgressReport {
  let rows = 0;
  let loggedAt = performance.now();
  return {
    afterCommit(batch, seconds): void {
      rows += total(batch.deletedByTable);
      const isDue = performance.now() - loggedAt > LOG_EVERY_MS;
      if (isDue) loggedAt = performance.now();
      logger[isDue ? "info" : "debug"]({ batchTable: batch.table, rows, seconds }, "batch committed");
    },
    onWait: (wait) => logWait(logger, wait),
    onNotice: (finding) => logFinding(logger, finding),
    end: () => logger.flush(),
  };
}
