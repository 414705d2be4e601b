import { total } from "../../drain/counts.ts";
import { describeFinding } from "../../errors.ts";
import { type PageRequest, pageBody } from "../../store/pages.ts";
import { listPolicies, type PolicyView } from "../../store/run-views.ts";
import { counted, duration, forecastText, printable, sections, table } from "../output/format.ts";
import { pageText } from "../output/record-text.ts";
import type { Session } from "../session.ts";

export async function retentionList(session: Session, request: PageRequest): Promise<void> {
  const page = await listPolicies(await session.store(), await session.config(), request);
  session.print(pageBody("policies", page), pageText(page, policiesText) || "The configuration has no policies.");
}

const MOST_PROTECTORS = 10;

/** With a pattern, each schema has keys of its own. */
function protectorNotes(skippedByKey: Record<string, number> = {}): string[] {
  const keys = Object.entries(skippedByKey).sort(([, one], [, other]) => other - one);
  const notes = keys.map(([key, skipped]) => `${key} protects ${counted(skipped, "expired row")}.`);
  const rest = notes.splice(MOST_PROTECTORS);
  return rest.length > 0 ? [...notes, `--json lists ${counted(rest.length, "more such key")}.`] : notes;
}

function policiesText(policies: readonly PolicyView[]): string {
  const rows = policies.map(({ name, table: tableName, schedule, paused, latestRun: run }) => [
    name,
    tableName,
    paused ? "paused" : (schedule ?? "on request"),
    run && [run.status, run.phase].filter(Boolean).join(": "),
    run?.finishedAt,
    run && total(run.deletedByTable),
    run && total(run.updatedByTable),
    run && total(run.skippedByKey),
    typeof run?.overdueSeconds === "number" ? duration(run.overdueSeconds) : null,
  ]);
  const notes = policies.flatMap(({ name, latestRun: run }) =>
    [
      run?.error?.message,
      run?.status === "running" && forecastText(run.progress),
      run?.waiting && `waiting: ${run.waiting.detail}`,
      ...protectorNotes(run?.skippedByKey),
      ...(run?.findings ?? []).map(describeFinding),
    ].flatMap((note) => (note ? [printable(`${name}: ${note}`)] : [])),
  );
  return sections(
    table(["Policy", "Table", "Schedule", "Latest run", "Finished", "Deleted", "Updated", "Skipped", "Overdue"], rows),
    notes.join("\n"),
  );
}
