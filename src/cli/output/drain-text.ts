import { total } from "../../drain/counts.ts";
import { type DrainView, describeKey } from "../../store/drain-views.ts";
import { counted, forecastText, number, progressText, sections, table } from "./format.ts";
import { factsText, hooksText, processText } from "./receipt-text.ts";

export function subjectOf({ key, matchedRows }: DrainView): string {
  return matchedRows === undefined ? describeKey(key) : `(${counted(matchedRows, "row")})`;
}

export function drainText(drain: DrainView): string {
  const facts = factsText([
    ["Drain", drain.id],
    ["Parent", `${drain.table} ${subjectOf(drain)}`],
    ["Keys with no row", drain.missingKeys && number(drain.missingKeys)],
    ["Status", drain.status],
    ["Foreground", processText(drain.foreground)],
    ["Progress", drain.startedAt && drain.status !== "completed" ? forecastText(drain.progress) : null],
    ["Waiting", drain.waiting?.detail],
    ["Error", drain.error?.message],
    ["Slices", !drain.foreground ? String(drain.slices) : null],
    ["Requested by", drain.requestedBy],
    ["Requested", drain.requestedAt],
    ["Due", drain.dueAt],
    ["Started", drain.startedAt],
    ["Last batch", drain.progressAt],
    ["Finished", drain.finishedAt],
  ]);
  return sections(facts, drain.startedAt && progressText(drain), hooksText(drain.hooks));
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
