import { nameOf } from "../../archive/archives.ts";
import type { Using } from "../../archive/check/conversions.ts";
import { checkRestore } from "../../archive/check.ts";
import { NO_COUNTS, rowsChanged } from "../../drain/counts.ts";
import type { Workload } from "../../drain/forecast/estimate.ts";
import { usageError } from "../../errors.ts";
import { restoreInForeground } from "../../foreground/restore.ts";
import { EXIT_CODES } from "../exit.ts";
import { restoreText } from "../output/archive-text.ts";
import { counted, findingsText, sections } from "../output/format.ts";
import { reportProgress } from "../output/progress.ts";
import type { Session } from "../session.ts";
import { ownersNamed } from "./manage.ts";

interface Options {
  readonly run?: readonly string[];
  readonly using?: readonly string[];
  readonly skipMissing?: boolean;
  readonly yes?: boolean;
}

function parseUsing(flags: readonly string[]): Using {
  const entries = new Map<string, string>();
  for (const flag of flags) {
    // A quoted name may hold an equals sign.
    const [, name, expression] = /^\s*((?:"[^"]*"|[^"=\s])+)\s*=(.*)$/s.exec(flag) ?? [];
    if (name === undefined || expression === undefined)
      throw usageError(
        "invalid_using",
        "--using takes a column and an expression, such as 'orders.price=price * 100'.",
      );
    if (entries.has(name)) throw usageError("invalid_using", `--using names ${name} twice. Keep one.`);
    entries.set(name, expression);
  }
  return Object.fromEntries(entries);
}

export async function restoreRows(session: Session, ids: string[], options: Options): Promise<void> {
  const owners = ownersNamed(ids, options.run ?? []);
  const choices = { using: parseUsing(options.using ?? []), skipMissing: options.skipMissing };
  const engine = await session.engine();
  await session.store();
  session.requireConfigChoice(
    "Without the configuration, a restore cannot tell which policy would take its rows again, or follow a link.",
  );
  if (!options.yes && !process.stdin.isTTY)
    throw usageError(
      "needs_confirmation",
      "This puts deleted rows back, and there is no terminal to ask on. Add --yes.",
    );
  const plan = await checkRestore(engine, owners, choices);
  const name = nameOf(plan.archives);
  const rows = plan.archives.reduce((sum, archive) => sum + archive.rows, 0);
  await session.confirm(options.yes, () =>
    sections(plan.findings.length > 0 && findingsText(plan.findings), `Put back ${counted(rows, "row")} of ${name}?`),
  );

  const workload: Workload = async (_, done) => ({ archive: rows - rowsChanged(done) });
  const progress = reportProgress(session.logger.child({ restore: name }), engine, { workload });
  const result = await restoreInForeground(engine, plan, {
    onWait: progress.onWait,
    onNotice: progress.onNotice,
    afterCommit: (archive, seconds) => progress.afterCommit({ ...NO_COUNTS, updatedByTable: { archive } }, seconds),
    signal: session.interruption(),
  }).finally(progress.end);
  session.print(result, restoreText(result));
  if (result.status !== "restored") process.exitCode = EXIT_CODES.failed;
}
