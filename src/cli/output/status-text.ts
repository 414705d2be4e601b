import { describeTerms, EVERYTHING } from "../../store/pauses.ts";
import type { Status } from "../../store/status.ts";
import type { RecordView } from "../../store/types.ts";
import { counted, duration, number, printable, sections, table } from "./format.ts";
import { processText, subjectOf } from "./record-text.ts";

/** Of each status, so that it stays one screen. */
const MOST_DRAINS = 8;
const LONGEST_NOTE = 100;

type Work = Pick<RecordView, "progress" | "foreground" | "waiting" | "error">;

function figures({ progress, waiting, error, foreground }: Work): (string | number | null)[] {
  const { rows, estimatedRows, rowsPerSecond, etaSeconds } = progress;
  const note = error
    ? `${error.code}: ${error.message}`
    : waiting
      ? `waiting: ${waiting.detail}`
      : (processText(foreground) ?? "");
  return [
    rows,
    estimatedRows,
    Math.ceil(rowsPerSecond),
    etaSeconds === null ? null : duration(etaSeconds),
    note.length > LONGEST_NOTE ? `${note.slice(0, LONGEST_NOTE)}…` : note,
  ];
}

function headline({ workers, pauses, throttle, pendingHookCalls }: Status): string {
  const facts = [
    workers > 0 ? `${counted(workers, "worker is", "workers are")} running.` : "No worker is running.",
    ...pauses.map((pause) =>
      printable(
        `${pause.scope === EVERYTHING ? "Everything" : `Policy ${pause.scope}`} is paused${describeTerms(pause)}.`,
      ),
    ),
    throttle.rowsPerSecond && `All work is held to ${number(throttle.rowsPerSecond)} rows a second.`,
    pendingHookCalls > 0 && `${counted(pendingHookCalls, "hook call is", "hook calls are")} owed.`,
  ];
  return facts.filter(Boolean).join(" ");
}

export function statusText(status: Status): string {
  const shown = [...Map.groupBy(status.drains, (drain) => drain.status).values()].flatMap((all) =>
    all.slice(0, MOST_DRAINS),
  );
  const rows = [
    ...status.runs.map((run) => [
      `run ${run.id}`,
      `policy ${run.policy}`,
      [run.status, run.phase].filter(Boolean).join(": "),
      ...figures(run),
    ]),
    ...status.restores.map((restore) => [
      `restore of ${restore.kind} ${restore.id}`,
      "",
      restore.status,
      ...figures(restore),
    ]),
    ...shown.map((drain) => [
      `drain ${drain.id}`,
      `${drain.table} ${subjectOf(drain)}`,
      drain.status,
      ...figures(drain),
    ]),
  ];
  const more = Object.entries(status.drainCounts)
    .filter(([, count]) => count > MOST_DRAINS)
    .map(([name, count]) => `${number(count - MOST_DRAINS)} more ${name}: pg-drain list --status ${name}`);
  return sections(
    headline(status),
    rows.length > 0
      ? table(["Work", "On", "Status", "Rows", "Of about", "Rows/s", "Left", "Note"], rows)
      : "Nothing is running, waiting or failed.",
    more.join("\n"),
  );
}
