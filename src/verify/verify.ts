import type { Owner } from "../archive/archives.ts";
import { readWhole } from "../archive/archives.ts";
import { from } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import type { Database } from "../db/database.ts";
import { sqlState } from "../db/errors.ts";
import { catalog, join, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import type { Observer } from "../drain/types.ts";
import type { Finding } from "../errors.ts";
import { checkKey } from "../rows/parent.ts";
import { rateLedger } from "../store/live-rate.ts";
import { storeOn } from "../store/store.ts";
import { askOwnTables, drainsOf, type Subject } from "./own-tables.ts";
import { labelOf, type Question, questionsAbout, withHolds } from "./questions.ts";
import { anyOf, countOf, Tally } from "./tally.ts";
import { readBlanking } from "./tombstone.ts";
import { patternFor, searchTables } from "./values.ts";

export interface Verification {
  /** `unverified`: nothing was found, but `findings` names a place that could not be searched. */
  readonly status: "erased" | "remains" | "unverified";
  readonly table: string;
  readonly key: string | Record<string, string>;
  readonly database: string;
  /** When the search began, by the server's clock. */
  readonly checkedAt: string;
  /** The rows that hold the key or one of the values. */
  readonly rowsByTable: Record<string, number>;
  readonly rowsByColumn: Record<string, number>;
  /** The rows that a rule keeps on purpose, by table. */
  readonly kept: Record<string, number>;
  /** The drains and retention runs whose archives hold such a row. */
  readonly archives: readonly Owner[];
  /** The calls that hooks are still owed, and that hold such a row. */
  readonly owedHookCalls: number;
  /** How many values were searched for. */
  readonly valuesSearched: number;
  /** The columns that were searched. */
  readonly checked: readonly string[];
  readonly findings: readonly Finding[];
}

export interface VerifyRequest extends Pick<Observer, "onWait"> {
  /** Texts to look for too, such as an email address, in every text, array and JSON column. */
  readonly values?: readonly string[];
  /** Ends the search, which throws the signal's reason. */
  readonly signal?: AbortSignal;
}

/** Works by the key alone, so the row may have gone. `drainId` is that of the row's latest drain on record. */
export async function verifyRow(
  engine: Engine,
  schema: Schema,
  key: Record<string, string>,
  { values = [], signal, onWait }: VerifyRequest,
): Promise<Verification & { drainId?: string }> {
  const { db } = engine;
  const { table } = schema.graph.root;
  const tally = new Tally();
  const pattern = patternFor(values);
  await checkKey(db, table, key);
  const [place] = await db.read((tx) =>
    tx.objects<{ database: string; now: string; ownTables: string[] }>(catalog`
      SELECT current_database() AS database, now(), ARRAY(
        SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'pgdrain') AS "ownTables"`),
  );
  const { database = "", now = "", ownTables = [] } = place ?? {};

  const questions = await db.readAtLength((tx) => questionsAbout(tx, schema, key));
  const subject = { graph: schema.graph, key, questions, ownTables };
  const inTables = withHolds(await withTombstone(db, subject, tally), schema);
  for (const own of Map.groupBy(inTables, ({ source }) => source.table.oid).values()) {
    signal?.throwIfAborted();
    await askTable(db, own, tally);
  }
  const search = values.length > 0 ? { engine, pattern, tally, signal, onWait } : undefined;
  if (search && ownTables.includes("throttle")) heedSharedRate(engine);
  if (search) await searchTables(search, schema.ignored, inTables);
  // Last, since a drain that runs meanwhile moves rows there.
  await askOwnTables(db, subject, tally, search);

  const { rowsByTable, rowsByColumn, kept, archives, findings, drainId } = tally;
  const isLeft = Object.keys(rowsByTable).length + archives.length + tally.archiveIds.size + tally.hookCallIds.size > 0;
  const [single, other] = Object.values(key);
  return {
    status: isLeft ? "remains" : findings.length > 0 ? "unverified" : "erased",
    table: table.label,
    key: other === undefined ? (single as string) : key,
    database,
    checkedAt: new Date(now).toISOString(),
    rowsByTable,
    rowsByColumn,
    kept,
    archives,
    owedHookCalls: tally.hookCallIds.size,
    valuesSearched: values.length,
    checked: [...tally.checked],
    findings,
    drainId,
  };
}

/** A parent that has been blanked is kept, and so are the rows that stay with it. */
async function withTombstone(db: Database, subject: Subject, tally: Tally): Promise<readonly Question[]> {
  const { graph, questions, ownTables } = subject;
  const { table } = graph.root;
  const [{ source, where }] = questions as [Question];
  const blanking = table.tombstone && (await db.readAtLength((tx) => readBlanking(tx, source, where)));
  if (!blanking?.isBlanked) return questions;
  const onRecord = sql`
    SELECT 1 FROM pgdrain.drains WHERE id IN (${drainsOf(subject)}) AND status = 'completed' AND updated_by_table ? ${table.label}`;
  const isVouchedFor = async (): Promise<boolean> =>
    ownTables.includes("drains") && (await db.read((tx) => tx.rehearse(() => tx.value(onRecord)))) === "1";
  if (blanking.unknown.length === 0 || (await isVouchedFor()))
    return questions.map((each) =>
      each.staysWithParent && each.answer === "remains" ? { ...each, answer: "kept" } : each,
    );
  const cause = "its tombstone gives another value each time, and no completed drain of the row is on record";
  tally.doubt(`${table.label}.${blanking.unknown}`, cause);
  return questions.filter(({ staysWithParent }) => !staysWithParent);
}

/** A standby, or a role that may only read, cannot take part in it and keeps the configured rate. */
function heedSharedRate({ db, throttle }: Engine): void {
  const ledger = rateLedger(storeOn(db.source));
  const isClosed = (error: unknown): boolean => ["42501", "25006"].includes(sqlState(error) ?? "");
  throttle.heed((rows, ms) => ledger(rows, ms).catch((error) => (isClosed(error) ? undefined : Promise.reject(error))));
}

/** The questions about one table. A row that answers two is one row. */
async function askTable(db: Database, questions: readonly Question[], tally: Tally): Promise<void> {
  const [left = [], kept = [], doubts = []] = ["remains", "kept", "doubt"].map((wanted) =>
    questions.filter(({ answer }) => answer === wanted),
  );
  const { source } = questions[0] as Question;
  const { label } = source.table;
  const isLeft = anyOf(left.map(({ where }) => where));
  if (left.length > 0) {
    await tally.search(label, async () => {
      const counts = left.map(({ where }) => countOf(where));
      const [[rows, ...byColumn] = []] = await readWhole(db, (tx) =>
        tx.rows(sql`SELECT count(*), ${join(counts, ", ")} FROM ${from(source)} WHERE ${isLeft}`),
      );
      tally.add("rowsByTable", label, rows);
      // A link and the search can ask the same of one column.
      for (const [column, same] of Map.groupBy(left.entries(), ([, question]) => labelOf(question))) {
        tally.add("rowsByColumn", column, String(Math.max(...same.map(([i]) => Number(byColumn[i])))));
        tally.checked.add(column);
      }
    });
  }
  for (const question of doubts) {
    await tally.search(label, async () => {
      // With EXISTS or LIMIT the planner would count on an early hit, and look up every row's parent by a scan.
      const rows = await readWhole(db, (tx) =>
        tx.value(sql`SELECT count(*) FROM ${from(source)} WHERE ${question.where}`),
      );
      if (rows !== "0") tally.doubt(labelOf(question), question.cause ?? "");
    });
  }
  if (kept.length === 0) return;
  // What stays on purpose puts nothing in doubt, even if it cannot be read.
  const query = sql`SELECT count(*) FROM ${from(source)} WHERE ${anyOf(kept.map(({ where }) => where))} AND ${isLeft} IS NOT TRUE`;
  await new Tally().search(label, async () => tally.add("kept", label, await readWhole(db, (tx) => tx.value(query))));
}
