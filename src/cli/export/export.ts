import { setFlagsFromString } from "node:v8";
import { NO_COUNTS, rowsChanged, total } from "../../drain/counts.ts";
import type { Workload } from "../../drain/forecast/estimate.ts";
import { drainWorkload } from "../../drain/forecast/workloads.ts";
import { exportParent } from "../../export/export.ts";
import { describeRow } from "../../rows/row.ts";
import { parseKey } from "../drain/keys.ts";
import { counted, largestFirst, printable, sections } from "../output/format.ts";
import { reportProgress, warn } from "../output/progress.ts";
import type { Session } from "../session.ts";

const MOST_TABLES_SHOWN = 15;

export async function exportToFolder(
  session: Session,
  table: string,
  words: string[],
  { to }: { to: string },
): Promise<void> {
  // Left alone, V8 lets the garbage of listed rows grow to four times what is in use.
  setFlagsFromString("--heap-growing-percent=80");
  const { engine, schema } = await session.open(table, "no link or omit would apply");
  const key = parseKey(schema.graph.root.table, words);

  // The rows that have been written are still there to count.
  const workload: Workload = async (counter, done) => ({
    rows: total(await drainWorkload(schema, key)(counter, done)) - rowsChanged(done),
  });
  const progress = reportProgress(session.logger.child({ table }), engine, { table, workload }, "rows written");
  const result = await exportParent(
    engine,
    { table, key },
    {
      to,
      signal: session.interruption(),
      onProgress: (written) =>
        progress.afterCommit({ ...NO_COUNTS, table: written.table, updatedByTable: { rows: written.rows } }),
    },
  ).finally(progress.end);

  warn(session.logger, result.findings);
  const name = describeRow(schema.graph.root.table, key);
  session.print(
    result,
    sections(
      printable(`Exported ${counted(total(result.rowsByTable), "row")} of ${name} to ${to}.`),
      largestFirst({ Rows: result.rowsByTable }, MOST_TABLES_SHOWN),
      result.omitted.length > 0 && printable(`Left out: ${result.omitted.join(", ")}.`),
    ),
  );
}
