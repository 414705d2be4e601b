import { SingleBar } from "cli-progress";
import type { Logger } from "pino";
import type { RestoreOptions } from "../../archive/restore.ts";
import { addTallies, total } from "../../drain/counts.ts";
import { logWait } from "../../observe/log.ts";
import { printable } from "../output/format.ts";

const LOG_EVERY_MS = 10_000;

/** A bar on a terminal, and log lines elsewhere. Unlike a drain, a restore knows how many rows it has. */
export function reportRestore(logger: Logger, totalRows: number): RestoreOptions & { end(): void } {
  const format = "{bar} {value} of {total} rows  {duration_formatted}  {note}";
  const style = { format, barsize: 16, clearOnComplete: true, barCompleteChar: "█", barIncompleteChar: "░" };
  const bar = process.stderr.isTTY ? new SingleBar({ ...style, gracefulExit: false }) : undefined;
  let rows = 0;
  let loggedAt = performance.now();
  bar?.start(totalRows, 0, { note: "" });
  return {
    afterCommit({ insertedByTable, updatedByTable, skippedByTable }, seconds): void {
      rows += total(addTallies(insertedByTable, updatedByTable, skippedByTable));
      bar?.update(rows);
      const isDue = !bar && performance.now() - loggedAt > LOG_EVERY_MS;
      if (isDue) loggedAt = performance.now();
      logger[isDue ? "info" : "debug"]({ rows, totalRows, seconds }, "batch restored");
    },
    onWait: (wait) =>
      bar ? bar.update({ note: wait ? `waiting: ${printable(wait.detail)}` : "" }) : logWait(logger, wait),
    end: () => bar?.stop(),
  };
}
