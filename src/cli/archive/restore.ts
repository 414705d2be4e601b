import type { Restored } from "../../archive/replay.ts";
import { checkRestore } from "../../archive/restore.ts";
import { labelled } from "../../db/label.ts";
import { addTallies, NO_COUNTS, rowsChanged, total } from "../../drain/counts.ts";
import type { Workload } from "../../drain/forecast/estimate.ts";
import { usageError } from "../../errors.ts";
import { restoreInForeground } from "../../foreground/restore.ts";
import { archiveGaps, skippedText } from "../output/archive-text.ts";
import { counted, findingsText, sections, table } from "../output/format.ts";
import { reportProgress } from "../output/progress.ts";
import type { Session } from "../session.ts";
import { type ArchiveOptions, namedArchive } from "./manage.ts";

export async function restoreRows(session: Session, id: string | undefined, options: ArchiveOptions): Promise<void> {
  const engine = await session.engine();
  const archive = await namedArchive(session, id, options);
  const name = `${archive.kind} ${archive.id}`;
  session.requireConfigChoice(
    "Without the configuration, a restore cannot tell which policy would take its rows again.",
  );
  if (!options.yes && !process.stdin.isTTY)
    throw usageError(
      "needs_confirmation",
      "This puts deleted rows back, and there is no terminal to ask on. Add --yes.",
    );
  const findings = await checkRestore(engine, archive);
  const warnings = findings.length > 0 && findingsText(findings);
  await session.confirm(options.yes, () => sections(warnings, `Put back ${counted(archive.rows, "row")} of ${name}?`));

  const workload: Workload = async (_, done) => ({ archive: archive.rows - rowsChanged(done) });
  const progress = reportProgress(session.logger.child({ restore: name }), engine, { workload });
  const afterCommit = ({ insertedByTable, updatedByTable, skippedByTable }: Restored, seconds: number): void =>
    progress.afterCommit(
      { ...NO_COUNTS, updatedByTable: addTallies(insertedByTable, updatedByTable, skippedByTable) },
      seconds,
    );
  const restored = await labelled({ restore: `${archive.kind}-${archive.id}` }, () =>
    restoreInForeground(engine, archive, {
      onWait: progress.onWait,
      onNotice: progress.onNotice,
      afterCommit,
      signal: session.interruption(),
    }),
  ).finally(progress.end);

  const tallies = [restored.insertedByTable, restored.updatedByTable, restored.skippedByTable];
  const rows = Object.keys(addTallies(...tallies))
    .sort()
    .map((label) => [label, ...tallies.map((tally) => tally[label] ?? 0)]);
  const { kind, unarchivedByTable } = archive;
  session.print(
    { status: "restored", kind, id: archive.id, ...restored, unarchivedByTable, findings },
    sections(
      `Restored ${name}.`,
      table(["Table", "Inserted", "Updated", "Skipped"], rows),
      skippedText(archive, total(restored.skippedByTable)),
      archiveGaps(archive),
      warnings,
    ),
  );
}
