import { progressOf, rowsChanged } from "../drain/counts.ts";
import { halfEmptied } from "../drain/drain.ts";
import { DrainError } from "../errors.ts";
import { drainInForeground } from "../foreground/drain.ts";
import { installation } from "../foreground/open.ts";
import { estimateRows } from "../preflight/estimate.ts";
import { checkKey } from "../rows/parent.ts";
import { parentRoot } from "../rows/root.ts";
import { counted, printable, progressText, sections } from "./format.ts";
import { parseKey } from "./keys.ts";
import { reportProgress } from "./progress.ts";
import type { Session } from "./session.ts";

interface RunOptions {
  readonly yes?: boolean;
  readonly ifExists?: boolean;
  readonly keepParent?: boolean;
}

export async function run(
  session: Session,
  table: string,
  words: string[],
  { yes, ifExists, keepParent }: RunOptions,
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
    result,
    sections(rowsChanged(result) > 0 ? outcome : `Nothing to delete for ${name}.`, progressText(result)),
  );
}
