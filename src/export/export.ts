import { type Append, type WrittenFile, writeFolder } from "../archive/files/folder.ts";
import type { Schema } from "../catalog/load.ts";
import { topOf } from "../catalog/tables.ts";
import type { Connection } from "../db/connection.ts";
import { toDrainError } from "../db/errors.ts";
import { labelled } from "../db/label.ts";
import { catalog } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError, errorsAmong, type Finding, refusal } from "../errors.ts";
import { asWarning, finding } from "../findings/catalogue.ts";
import { undecidedFindings } from "../plan/undecided.ts";
import { detachedFindings } from "../preflight/detached.ts";
import { checkKey, keyValues, type Parent } from "../rows/parent.ts";
import { allowReadAheadBeside } from "../rows/read-ahead.ts";
import { parentRoot } from "../rows/root.ts";
import { SchemaChanged, selectRows } from "../rows/select.ts";
import { streamLines } from "./lines.ts";
import { omittedColumns, WHOLE_TABLE } from "./omit.ts";
import { type Take, takeEachRow } from "./rows.ts";
import { explainRecoveryConflict, holdSnapshot } from "./snapshot.ts";

export interface ExportSettings {
  /** A new or empty folder. */
  readonly to: string;
  /** Stops the export, which then removes its files. */
  readonly signal?: AbortSignal;
  /** Called whenever some rows of a table have been written, with their number. */
  onProgress?(written: { table: string; rows: number }): void;
}

/** What `manifest.json` holds. */
export interface Manifest {
  readonly format: "pg-drain export";
  readonly database: string;
  readonly table: string;
  readonly key: Record<string, string>;
  /** The snapshot's time, by the server's clock. */
  readonly exportedAt: string;
  readonly rowsByTable: Record<string, number>;
  /** The entries of `export.omit`. */
  readonly omitted: readonly string[];
  readonly files: readonly WrittenFile[];
}

export interface ExportResult extends Manifest {
  readonly status: "exported";
  readonly folder: string;
  /** A reference that no rule speaks of is not followed, so the export lacks its rows. Each has a warning here. */
  readonly findings: readonly Finding[];
}

/** That the walk lists. It holds a string or two for each. */
const ROWS_A_STEP = 20_000;

const SOURCE = catalog`SELECT current_database(), to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')`;

/** What would keep rows out of the export's sight. A guard or a protected row stops only a drain. */
async function obstacles(tx: Connection, { graph }: Schema): Promise<Finding[]> {
  const foreign = [...graph.tables].filter(({ kind }) => kind === "foreign");
  const hidden = errorsAmong(await detachedFindings(tx, graph));
  return [...foreign.map(({ sqlName }) => finding("foreign_table", { table: sqlName })), ...hidden];
}

/** Writes rows to their table's file, and adds them to `rowsByTable`. */
function writer(
  append: Append,
  omitted: Map<string, string[]>,
  rowsByTable: Record<string, number>,
  { signal, onProgress }: ExportSettings,
): Take {
  return async (tx, rows) => {
    const own = rows.physical ?? rows.source.table;
    const table = topOf(own);
    const left = omitted.get(table.oid) ?? [];
    if (left.includes(WHOLE_TABLE)) return;
    const columns = table.columns.filter(({ name }) => !left.includes(name));
    await streamLines(tx, rows, columns, async (lines, count) => {
      signal?.throwIfAborted();
      await append(table, lines, count);
      rowsByTable[table.label] = (rowsByTable[table.label] ?? 0) + count;
      onProgress?.({ table: table.label, rows: count });
    }).catch((error) => Promise.reject(toDrainError(explainRecoveryConflict(error))));
  };
}

/** From one snapshot, writes each row that a drain of `parent` would delete or update. */
export async function exportParent(
  engine: Engine,
  parent: Parent,
  settings: ExportSettings,
  limit = ROWS_A_STEP,
): Promise<ExportResult> {
  const schema = await engine.schema({ table: [parent.table] });
  const { graph } = schema;
  const { omit } = engine.config.export;
  const root = parentRoot(schema, keyValues(graph.root.table, parent.key));
  await checkKey(engine.db, graph.root.table, root.values);
  const undecided = await engine.db.readAtLength((tx) => undecidedFindings(tx, schema, { isStrict: true }));

  const write = async (tx: Connection): Promise<Manifest> => {
    const omitted = await omittedColumns(tx, omit);
    const errors = await obstacles(tx, schema);
    if (errors.length > 0) throw refusal(`export ${root.description}`, errors);
    const snapshot = await holdSnapshot(tx, schema);
    await allowReadAheadBeside(snapshot, engine.config.readAhead, engine.db);
    const roots = await selectRows(tx, root);
    if (roots.length === 0) throw refusal(`export ${root.description}`, [finding("not_found", { when: "now" })]);
    const [[database = "", exportedAt = ""] = []] = await tx.rows(SOURCE);
    return writeFolder(settings.to, async (append) => {
      const rowsByTable: Record<string, number> = {};
      const take = writer(append, omitted, rowsByTable, settings);
      await takeEachRow(snapshot, { graph, root, limit }, roots, take, settings.signal);
      const subject = { database, table: graph.root.table.label, key: root.values };
      return { format: "pg-drain export" as const, ...subject, exportedAt, rowsByTable, omitted: omit };
    });
  };
  const written = labelled({ task: "export", table: parent.table }, () => engine.db.readAtLength(write));
  const manifest = await written.catch((error) => {
    if (settings.signal?.aborted)
      throw new DrainError("failed", "interrupted", "The export was stopped, and has left no file.");
    if (!(error instanceof SchemaChanged)) throw toDrainError(error);
    throw new DrainError("failed", "schema_changed", "A table has changed during the export. Run it again.");
  });
  return { status: "exported", folder: settings.to, ...manifest, findings: undecided.map(asWarning) };
}
