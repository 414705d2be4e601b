import { type Archive, asArguments, nameOf, type Owner } from "../../archive/archives.ts";
import type { RestoreResult } from "../../archive/restore/outcome.ts";
import { addTallies, total } from "../../drain/counts.ts";
import type { Finding } from "../../errors.ts";
import { counted, findingsText, printable, sections, table } from "./format.ts";

const MOST_GAPS = 8;

function unarchivedText(unarchivedByTable: Record<string, number>): string | false {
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

function leftText(owners: readonly Owner[], rows: number): string | false {
  const command = `pg-drain archive export ${owners.length === 1 ? asArguments(owners) : "<id>"} --to <folder>`;
  return (
    rows > 0 && `${counted(rows, "row stays", "rows stay")} in the archive until it expires. Read them with: ${command}`
  );
}

/** For a question about work with an archive: what `unarchivedFindings` has against it, as the end of a sentence. */
export function archiveCaveats(findings: readonly Finding[]): string {
  const count = (code: string): number => findings.filter((each) => each.code === code).length;
  const [deleting, inserting] = [count("not_archived"), count("restore_needs")];
  const caveats = [
    deleting > 0 && ` that lacks what ${counted(deleting, "trigger deletes", "triggers delete")}`,
    inserting > 0 && ` whose restore needs ${counted(inserting, "INSERT trigger")} disabled or accepted`,
  ];
  return caveats.filter(Boolean).join(", and");
}

/** What has become of the work's rows, if they were archived. */
export function archiveText(archive: Archive | undefined): string | undefined {
  if (!archive) return undefined;
  const { kind, status, rows, expiresAt, restore, earlier, lacks, emptiedTables } = archive;
  const by = restore ? ` by ${printable(restore.requestedBy)}, from ${restore.startedAt}` : "";
  if (restore?.status === "running")
    return `Its rows are being restored${by}: ${counted(rows, "row is", "rows are")} left.`;
  if (status === "restored") {
    const which = restore?.status === "completed" ? "Its rows" : "Only some of its rows";
    return sections(`${which} have been restored${by}.`, leftText([archive], rows));
  }
  if (status === "importing") return "Its import has not ended.";
  if (status === "dropped") return `Its archive ${rows > 0 ? "is being" : "has been"} erased.`;
  const until = expiresAt ? ` until ${expiresAt}` : "";
  const named = (ids: readonly string[]): string => nameOf(ids.map((id) => ({ kind, id })));
  return sections(
    restore?.error && `A restore${by} has stopped. ${printable(restore.error.message)}`,
    `Its archive holds ${counted(rows, "row")}${until}. Undo it with: pg-drain restore ${asArguments([archive])}`,
    earlier.length > 0 && `That also puts back what the earlier ${named(earlier)} took.`,
    lacks.length > 0 && `No archive has what the earlier ${named(lacks)} took.`,
    unarchivedText(archive.unarchivedByTable),
    emptiedTables.length > 0 &&
      `Not archived, since triggers or hooks dropped or truncated them: ${printable(emptiedTables.join(", "))}.`,
  );
}

/** For an id that only an import has given out. */
export function importText(archive: Archive): string {
  const { id, importOf, subject } = archive;
  return sections(
    printable(`${id} is an archive that was imported, from ${importOf} of ${subject}. Nothing was drained here.`),
    archiveText(archive),
  );
}

export function restoreText(result: RestoreResult): string {
  const { archives, skippedByTable, missingByTable, duplicateByTable, triedByHook, findings } = result;
  const left = addTallies(skippedByTable, missingByTable, duplicateByTable);
  const tallies = [result.insertedByTable, result.updatedByTable, left];
  const rows = Object.keys(addTallies(...tallies))
    .sort()
    .map((label) => [label, ...tallies.map((tally) => tally[label] ?? 0)]);
  const withdrawn = Object.entries(result.withdrawnByHook).map(([hook, owed]) => {
    const tried = triedByHook[hook] ? ` A call for ${counted(triedByHook[hook], "row")} had begun or failed.` : "";
    return `The hook afterDelete ${printable(hook)} was still owed for ${counted(owed, "row")}, and will not be called.${tried}`;
  });
  return sections(
    `Restored ${result.status === "restored" ? "" : "only a part of "}${nameOf(archives)}.`,
    table(["Table", "Inserted", "Updated", "Skipped"], rows),
    leftText(archives, total(left)),
    unarchivedText(result.unarchivedByTable),
    ...withdrawn,
    findings.length > 0 && findingsText(findings),
  );
}
