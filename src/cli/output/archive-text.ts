import type { Archive } from "../../archive/archives.ts";
import { counted, printable, sections } from "./format.ts";

const MOST_GAPS = 8;

export function archiveGaps({ unarchivedByTable }: Archive): string | false {
  const gaps = Object.entries(unarchivedByTable).map(
    ([label, rows]) => `${counted(rows, "change")} to ${printable(label)}`,
  );
  const more =
    gaps.length > MOST_GAPS
      ? `, and changes to ${counted(gaps.length - MOST_GAPS, "more table")} that --json lists`
      : "";
  return (
    gaps.length > 0 && `Not archived, since triggers or hooks made them: ${gaps.slice(0, MOST_GAPS).join(", ")}${more}.`
  );
}

export function skippedText({ kind, id }: Archive, rows: number): string | false {
  const command = `pg-drain archive export ${kind === "run" ? "--run " : ""}${id} --to <folder>`;
  return (
    rows > 0 &&
    `The old references of ${counted(rows, "skipped row")} stay until the archive expires. Read them with: ${command}`
  );
}

/** What has become of the work's rows, if they were archived. */
export function archiveText(archive: Archive | undefined): string | undefined {
  if (!archive) return undefined;
  const { kind, id, status, rows, expiresAt, restore } = archive;
  const by = restore ? ` by ${printable(restore.requestedBy)}, from ${restore.startedAt}` : "";
  if (status === "restored") return sections(`Its rows have been restored${by}.`, skippedText(archive, rows));
  if (restore?.status === "running")
    return `Its rows are being restored${by}: ${counted(rows, "row is", "rows are")} left.`;
  if (status === "dropped") return `Its archive ${rows > 0 ? "is being" : "has been"} erased.`;
  const until = expiresAt ? ` until ${expiresAt}` : "";
  const command = `pg-drain restore ${kind === "run" ? "--run " : ""}${id}`;
  const stopped = restore?.error && `A restore${by} has stopped. ${printable(restore.error.message)}`;
  return sections(
    stopped,
    `Its archive holds ${counted(rows, "row")}${until}. Undo it with: ${command}`,
    archiveGaps(archive),
  );
}
