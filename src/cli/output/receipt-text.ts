import type { RunView } from "../../store/run-views.ts";
import type { ForegroundProcess, HookView } from "../../store/types.ts";
import { forecastText, progressText, sections, table } from "./format.ts";

export function processText(foreground: ForegroundProcess | null): string | null {
  return foreground && `pid ${foreground.pid} on ${foreground.host}`;
}

/** Leaves out those without a value. */
export function factsText(facts: readonly (readonly [string, string | number | Date | null | undefined])[]): string {
  return table(
    [],
    facts.flatMap(([name, value]) => (value ? [[name, value]] : [])),
  );
}

export function hooksText(hooks: readonly HookView[]): string | false {
  const rows = hooks.map(({ hook, table, rows }) => [hook, table, rows]);
  return rows.length > 0 && table(["Hook that ran", "Table", "Rows"], rows);
}

export function runText(run: RunView): string {
  return sections(
    factsText([
      ["Run", run.id],
      ["Policy", run.policy],
      ["Status", run.status],
      ["Foreground", processText(run.foreground)],
      ["Cutoff", run.cutoff],
      ["Progress", run.status === "running" ? forecastText(run.progress) : null],
      ["Waiting", run.waiting?.detail],
      ["Error", run.error?.message],
      ["Requested by", run.requestedBy],
      ["Requested", run.requestedAt],
      ["Started", run.startedAt],
      ["Finished", run.finishedAt],
    ]),
    run.startedAt && progressText(run),
    hooksText(run.hooks),
  );
}
