import { clip } from "../../findings/summary.ts";
import { describeTerms, EVERYTHING } from "../../store/pauses.ts";
import type { Status } from "../../store/status.ts";
import type { RecordView } from "../../store/types.ts";
import { wrap } from "./findings-text.ts";
import { counted, duration, number, printable, sections, table } from "./format.ts";
import { processText, subjectOf } from "./record-text.ts";

/** Of each status, so that it stays one screen. */
const MOST_DRAINS = 8;
const LONGEST_NOTE = 100;
const MOST_CAUSES = 4;
const LONGEST_CAUSE = 400;

interface Work extends Pick<RecordView, "progress" | "foreground" | "waiting" | "error"> {
  readonly name: string;
  readonly subject: string;
  readonly status: string;
}

function allWork({ runs, restores, drains }: Status): Work[] {
  const shown = [...Map.groupBy(drains, (drain) => drain.status).values()].flatMap((all) => all.slice(0, MOST_DRAINS));
  return [
    ...runs.map((run) => {
      const status = run.phase ? `${run.status}: ${run.phase}` : run.status;
      return { ...run, name: `run ${run.id}`, subject: `policy ${run.policy}`, status };
    }),
    ...restores.map((restore) => ({ ...restore, name: `restore of ${restore.kind} ${restore.id}`, subject: "" })),
    ...shown.map((drain) => ({ ...drain, name: `drain ${drain.id}`, subject: `${drain.table} ${subjectOf(drain)}` })),
  ];
}

/** The other columns name the work already. */
function noteOf({ error, waiting, foreground }: Work): string {
  const cause = (error?.message ?? waiting?.detail)?.replace(/^Cannot drain .*?: /, "");
  return cause ? `${error?.code ?? "waiting"}: ${cause}` : (processText(foreground) ?? "");
}

function rowOf(work: Work): (string | number | null)[] {
  const { rows, estimatedRows, rowsPerSecond, etaSeconds } = work.progress;
  const figures = [rows, estimatedRows, Math.ceil(rowsPerSecond), etaSeconds === null ? null : duration(etaSeconds)];
  return [work.name, work.subject, work.status, ...figures, clip(noteOf(work), LONGEST_NOTE)];
}

/** The table cuts a long note short of its remedy, such as the grant that a request waits for. */
function causesText(all: readonly Work[]): string {
  const long = [...Map.groupBy(all, noteOf)].filter(([note]) => note.length > LONGEST_NOTE);
  return long
    .slice(0, MOST_CAUSES)
    .flatMap(([note, some]) =>
      wrap(`${some.map(({ name }) => name).join(", ")}: ${clip(note, LONGEST_CAUSE)}`, "", "  "),
    )
    .join("\n");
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
  const all = allWork(status);
  const more = Object.entries(status.drainCounts)
    .filter(([, count]) => count > MOST_DRAINS)
    .map(([name, count]) => `${number(count - MOST_DRAINS)} more ${name}: pg-drain list --status ${name}`);
  return sections(
    headline(status),
    all.length > 0
      ? table(["Work", "On", "Status", "Rows", "Of about", "Rows/s", "Left", "Note"], all.map(rowOf))
      : "Nothing is running, waiting or failed.",
    causesText(all),
    more.join("\n"),
  );
}
