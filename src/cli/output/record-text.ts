import { total } from "../../drain/counts.ts";
import type { Progress } from "../../errors.ts";
import { type DrainView, describeKey } from "../../store/drain-views.ts";
import type { Page } from "../../store/pages.ts";
import type { RunView } from "../../store/run-views.ts";
import type { ForegroundProcess, RecordView } from "../../store/types.ts";
import { counted, forecastText, number, progressText, sections, table } from "./format.ts";

/** One with no value is left out. */
type Facts = Record<string, string | number | Date | null | undefined>;

export function processText(foreground: ForegroundProcess | null): string | null {
  return foreground && `pid ${foreground.pid} on ${foreground.host}`;
}

export function subjectOf({ key, matchedRows }: DrainView): string {
  return matchedRows === undefined ? describeKey(key) : `(${counted(matchedRows, "row")})`;
}

function recordText(record: RecordView & Progress & Partial<DrainView>, subject: Facts): string {
  const facts: Facts = {
    ...subject,
    Status: record.status,
    Foreground: processText(record.foreground),
    Progress: record.startedAt && record.status !== "completed" ? forecastText(record.progress) : null,
    Waiting: record.waiting?.detail,
    Error: record.error?.message,
    Slices: record.foreground ? null : record.slices?.toString(),
    "Requested by": record.requestedBy,
    Requested: record.requestedAt,
    Due: record.dueAt,
    Started: record.startedAt,
    "Last batch": record.progressAt,
    Finished: record.finishedAt,
  };
  const lines = Object.entries(facts).filter(([, value]) => value);
  const hooks = record.hooks.map(({ hook, table, rows }) => [hook, table, rows]);
  return sections(
    table([], lines),
    record.startedAt && progressText(record),
    hooks.length > 0 && table(["Hook that ran", "Table", "Rows"], hooks),
  );
}

export function runText(run: RunView): string {
  return recordText(run, { Run: run.id, Policy: run.policy, Cutoff: run.cutoff });
}

export function drainText(drain: DrainView): string {
  return recordText(drain, {
    Drain: drain.id,
    Parent: `${drain.table} ${subjectOf(drain)}`,
    "Keys with no row": drain.missingKeys && number(drain.missingKeys),
    "Rows that no longer matched": drain.unmatchedRows && number(drain.unmatchedRows),
  });
}

export function drainsText(drains: readonly DrainView[]): string {
  const note = ({ waiting, error, partial }: DrainView): string =>
    [partial && "partial", waiting?.detail, error?.code].filter(Boolean).join("; ");
  return table(
    ["Id", "Table", "Key", "Status", "Deleted", "Requested", "Note"],
    drains.map((drain) => [
      drain.id,
      drain.table,
      subjectOf(drain),
      drain.status,
      total(drain.deletedByTable),
      drain.requestedAt,
      note(drain),
    ]),
  );
}

/** Empty for a page with no items. */
export function pageText<Item>({ items, nextPageToken }: Page<Item>, text: (items: Item[]) => string): string {
  return sections(
    items.length > 0 && text(items),
    nextPageToken && `There are more. Add: --page-token ${nextPageToken}`,
  );
}
