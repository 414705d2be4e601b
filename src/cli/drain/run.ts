import type { Schema } from "../../catalog/load.ts";
import { overlaps, wholeTable } from "../../catalog/tables.ts";
import type { Config } from "../../config/schema.ts";
import type { Database } from "../../db/database.ts";
import { progressOf, rowsChanged } from "../../drain/counts.ts";
import { halfEmptied } from "../../drain/drain.ts";
import { DrainError, type Finding } from "../../errors.ts";
import { drainInForeground } from "../../foreground/drain.ts";
import { installation } from "../../foreground/open.ts";
import { logFinding } from "../../observe/log.ts";
import { estimateRows } from "../../preflight/estimate.ts";
import { unlinkedColumns } from "../../preflight/unlinked.ts";
import { checkKey } from "../../rows/parent.ts";
import { parentRoot, type Root, refusalOf } from "../../rows/root.ts";
import { counted, duration, findingsText, printable, progressText, sections } from "../output/format.ts";
import { reportProgress } from "../output/progress.ts";
import type { Session } from "../session.ts";
import { parseKey } from "./keys.ts";

interface RunOptions {
  readonly yes?: boolean;
  readonly ifExists?: boolean;
  readonly keepParent?: boolean;
  readonly now?: boolean;
}

/** A partition's name for the same rows must not get around a delay. */
function refuseDelayed({ parents }: Config, { graph, tableOf }: Schema, root: Root): void {
  for (const [name, { delay }] of Object.entries(parents)) {
    if (!delay || !overlaps(wholeTable(tableOf(name)), graph.root)) continue;
    const problem = `parents.${name} has a delay of ${duration(delay / 1000)}, in which a drain can be cancelled.`;
    const remedy = "Request it with pg-drain enqueue, or add --now to delete it at once.";
    throw refusalOf(root, [{ code: "has_delay", severity: "error", problem, remedy }]);
  }
}

/** Comes before the question: once the parent has gone, nothing leads to the rows that stay. */
async function warnOfUnlinked(session: Session, db: Database, { graph, allForeignKeys }: Schema): Promise<Finding[]> {
  const links = allForeignKeys.filter(({ origin }) => origin === "link");
  const findings = await db.readAtLength((tx) => unlinkedColumns(tx, graph, links));
  for (const finding of findings) {
    if (process.stderr.isTTY) console.error(findingsText([finding], process.stderr));
    else logFinding(session.logger, finding);
  }
  return findings;
}

export async function run(
  session: Session,
  table: string,
  words: string[],
  { yes, ifExists, keepParent, now }: RunOptions,
): Promise<void> {
  const engine = await session.engine();
  if ((await installation(engine)) !== "absent") {
    session.requireConfigChoice(
      "This database uses pg-drain, and without its configuration no guard or hook would apply.",
    );
  }
  const schema = await engine.schema({ table: [table] });
  const key = parseKey(schema.graph.root.table, words);
  await checkKey(engine.db, schema.graph.root.table, key);
  const root = parentRoot(schema, key);
  if (!now) refuseDelayed(engine.config, schema, root);
  const findings = await warnOfUnlinked(session, engine.db, schema);
  const name = printable(root.description);
  const estimate = (): Promise<number> => engine.db.read((tx) => estimateRows(tx, schema.graph, root));

  await session.confirm(yes, async () => {
    const tables = new Set([...schema.graph.doomed].map(({ label }) => label)).size;
    const size = await estimate().then(
      (rows) => ` (about ${counted(rows, "row")} in up to ${counted(tables, "table")})`,
      () => "",
    );
    return `Delete ${keepParent ? `everything below ${name}` : `${name} and everything below it`}${size} for good?`;
  });

  const signal = session.interruption();
  const observer = await reportProgress(session.logger.child({ table: schema.graph.root.table.label }), estimate);
  const options = { ifExists, keepParent, signal, observer, goOn: () => !signal.aborted };
  const result = await drainInForeground(engine, { table, key }, options).finally(observer.end);
  if (result.status === "over_budget") {
    const error = new DrainError(
      "failed",
      "interrupted",
      `Stopped after a batch. Run the same command again to finish ${name}.`,
    );
    throw Object.assign(error, { progress: progressOf(result, halfEmptied(result.state)) });
  }
  const outcome = keepParent ? `Emptied ${name}, and kept it.` : `Drained ${name}.`;
  session.print(
    { ...result, ...(findings.length > 0 && { findings }) },
    sections(rowsChanged(result) > 0 ? outcome : `Nothing to delete for ${name}.`, progressText(result)),
  );
}
