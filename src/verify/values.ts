import { APPLICATION_SCHEMA } from "../catalog/names.ts";
import { isIgnored, type Place } from "../catalog/places.ts";
import type { Connection } from "../db/connection.ts";
import { isTimeout } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import { catalog, join, raw, type Sql, sql } from "../db/sql.ts";
import { DEFAULT_LIMITS, LONG_READ_LIMITS } from "../db/transaction.ts";
import { Backoff } from "../drain/backoff.ts";
import type { Engine } from "../drain/engine.ts";
import type { Observer } from "../drain/types.ts";
import { usageError } from "../errors.ts";
import type { Question } from "./questions.ts";
import { anyOf, countOf, type Tally } from "./tally.ts";

const LONGEST_VALUE = 500;
const CHUNK_MS = 200;
const FIRST_CHUNK = 8;
const LARGEST_CHUNK = 4_096;

const ESCAPES: Record<string, string> = { "\n": "n", "\r": "r", "\t": "t" };

/** One character in either case, also as JSON, an array or a row would write it. */
function characterPattern(character: string): string {
  if (/[A-Za-z0-9]/.test(character)) return character;
  const forms = [...new Set([character, character.toLowerCase(), character.toUpperCase()])].flatMap((form) => [
    `\\\\*${form.replace(/[ -/:-@[-`{-~]/g, "\\$&")}${form === '"' ? "+" : ""}`,
    form.replace(/./gs, (unit) => `\\\\+u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  ]);
  return `(?:${[...forms, ...(ESCAPES[character] ? [`\\\\+${ESCAPES[character]}`] : [])].join("|")})`;
}

/** A regular expression for any of the values. Unlike `lower`, it does not depend on the database's locale. */
export function patternFor(values: unknown): string {
  const isUsable = (value: unknown): value is string =>
    typeof value === "string" &&
    value.trim() !== "" &&
    value.length <= LONGEST_VALUE &&
    value.isWellFormed() &&
    !value.includes("\0");
  if (!Array.isArray(values) || !values.every(isUsable))
    throw usageError(
      "invalid_usage",
      `Each value to search for must be a text of 1 to ${LONGEST_VALUE} characters, and not blank.`,
    );
  const forms = new Set(
    values.map((value) => value.trim()).flatMap((value) => [value, value.normalize("NFC"), value.normalize("NFD")]),
  );
  return [...forms].map((form) => [...form].map(characterPattern).join("")).join("|");
}

export interface ValueSearch extends Pick<Observer, "onWait"> {
  readonly engine: Engine;
  readonly pattern: string;
  readonly tally: Tally;
  readonly signal?: AbortSignal;
}

/** The pattern is only ever a parameter. The collation also keeps a foreign table from sending it on in a statement. */
function hasValue(text: string, { pattern }: ValueSearch): Sql {
  return sql`${raw(text)}::text COLLATE "C" ~* ${pattern}::text`;
}

/** Calls `read` in short transactions, between which the throttles apply, until it says that it is at the end. */
async function inChunks(
  { engine: { db, throttle }, signal, onWait }: ValueSearch,
  read: (tx: Connection, size: number) => Promise<{ rows: number; isAtEnd: boolean }>,
  size = FIRST_CHUNK,
): Promise<void> {
  const backoff = new Backoff({ onWait }, signal);
  for (;;) {
    signal?.throwIfAborted();
    const wait = await throttle.check();
    if (wait) {
      await backoff.wait(wait, Number.POSITIVE_INFINITY);
      continue;
    }
    await backoff.end();
    const startedAt = performance.now();
    const limits = size > 1 ? DEFAULT_LIMITS : LONG_READ_LIMITS;
    const chunk = await outwaitLocks(() => db.read((tx) => read(tx, size), undefined, limits)).catch((error) =>
      size > 1 && isTimeout(error) ? undefined : Promise.reject(error),
    );
    throttle.spend(chunk?.rows ?? 0, startedAt);
    if (chunk?.isAtEnd) return;
    const byRate = (throttle.rowsPerSecond ?? Number.POSITIVE_INFINITY) / (chunk?.rows || 1);
    const factor = Math.min(4, byRate, CHUNK_MS / (performance.now() - startedAt));
    size = Math.min(LARGEST_CHUNK, Math.max(1, Math.floor(size * factor)));
  }
}

/** A table that holds rows of its own. `top` is the partitioned table above it, or itself. */
interface Physical {
  readonly oid: string;
  readonly top: string;
  readonly sqlName: string;
  readonly label: string;
  readonly isForeign: boolean;
  readonly columns: readonly { readonly name: string; readonly sqlName: string }[];
}

// A domain prints by its base type's function. The categories are strings, arrays, rows and network addresses.
const TABLES_WITH_TEXT = catalog`
  SELECT c.oid, top.oid AS top, format('%I.%I', nspname, c.relname) AS "sqlName", c.relkind = 'f' AS "isForeign",
         (SELECT nspname || '.' || top.relname FROM pg_namespace WHERE oid = top.relnamespace) AS label, columns
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_class top ON top.oid = coalesce(pg_partition_root(c.oid), c.oid),
  LATERAL (SELECT json_agg(json_build_object('name', attname, 'sqlName', quote_ident(attname)) ORDER BY attnum) AS columns
           FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_proc p ON p.oid = typoutput
           WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (typcategory IN ('S', 'A', 'C', 'I')
             OR proname IN ('json_out', 'jsonb_out', 'xml_out', 'hstore_out', 'tsvectorout', 'uuid_out'))) found
  WHERE c.relkind IN ('r', 'm', 'f') AND c.relispopulated AND columns IS NOT NULL AND ${raw(APPLICATION_SCHEMA)}
  ORDER BY label, c.relname`;

/** Searches every table. `questions` have counted some rows already. */
export async function searchTables(
  search: ValueSearch,
  ignored: readonly Place[],
  questions: readonly Question[],
): Promise<void> {
  const tables = await search.engine.db.readAtLength((tx) => {
    tx.set("enable_seqscan", "on");
    return tx.objects<Physical>(TABLES_WITH_TEXT);
  });
  const byOid = Map.groupBy(
    questions.flatMap((question) => question.source.physicalTables.map(({ oid }) => ({ oid, question }))),
    ({ oid }) => oid,
  );
  for (const table of tables) {
    const isKept = (name: string): boolean =>
      [table.oid, table.top].some((oid) => isIgnored(ignored, { oid, columns: [name] }));
    if (isKept("*")) continue;
    const asked = byOid.get(table.oid)?.map(({ question }) => question) ?? [];
    await search.tally.search(table.label, () => searchTable(search, table, isKept, asked));
  }
}

async function searchTable(
  search: ValueSearch,
  table: Physical,
  isKept: (column: string) => boolean,
  asked: readonly Question[],
): Promise<void> {
  const { tally } = search;
  const { label, columns } = table;
  const isCounted = (answer: Question["answer"]): Sql =>
    anyOf(asked.filter((each) => each.answer === answer).map(({ where }) => where));
  const tests = [isCounted("remains"), isCounted("kept"), ...columns.map(({ sqlName }) => hasValue(sqlName, search))];
  const hits = columns.map((_, i) => raw(`hit_${i}`));
  const [left, kept] = [false, true].map((wanted) =>
    anyOf(hits.filter((_, i) => isKept(columns[i]?.name ?? "") === wanted)),
  );
  const counts = [
    sql`${left} AND remains IS NOT TRUE`,
    sql`${kept} AND (${left} OR remains OR kept) IS NOT TRUE`,
    ...hits,
  ].map(countOf);
  const query = (range: Sql): Sql => sql`
    SELECT count(*), ${join(counts, ", ")}
    FROM (SELECT ${join(tests, ", ")} FROM ONLY ${raw(table.sqlName)} AS ${raw(asked[0]?.source.table.alias ?? "t")}
          WHERE ${range} OFFSET 0) tested (remains, kept, ${join(hits, ", ")})`;
  const extent = catalog`
    SELECT pg_relation_filenode(${table.oid}::oid), pg_relation_size(${table.oid}::oid) / current_setting('block_size')::int`;

  let [next, filenode] = [0, ""];
  const read = async (tx: Connection, size: number): Promise<{ rows: number; isAtEnd: boolean }> => {
    const range = sql`ctid >= ${`(${next},0)`}::tid AND ctid < ${`(${next + size},0)`}::tid`;
    const [found, file] = await tx.all([query(table.isForeign ? raw("true") : range), extent]);
    const [[rows, leftRows, keptRows, ...byColumn] = [], [now = "", blocks] = []] = [found?.rows[0], file?.rows[0]];
    if (next > 0 && now !== filenode) tally.doubt(label, "it was rewritten during the search");
    tally.add("rowsByTable", label, leftRows);
    tally.add("kept", label, keptRows);
    for (const [i, { name }] of columns.entries())
      if (!isKept(name)) tally.add("rowsByColumn", `${label}.${name}`, byColumn[i]);
    [next, filenode] = [next + size, now];
    return { rows: Number(rows), isAtEnd: next >= Number(blocks) };
  };
  // A foreign table has no blocks to go by, and gets the time of a chunk that cannot be split.
  await inChunks(search, read, table.isForeign ? 1 : undefined);
  for (const { name } of columns) tally.checked.add(`${label}.${name}`);
}

/** For our own tables, whose records are large: adds to `found` the `result` of each whose `text` has a value. */
export function searchRecords(
  search: ValueSearch,
  table: string,
  text: string,
  result: string,
  found: Set<string>,
): Promise<void> {
  let last = "0";
  return inChunks(search, async (tx, size) => {
    const records = await tx.rows(sql`
      SELECT id, ${raw(result)}, ${hasValue(text, search)} FROM pgdrain.${raw(table)} WHERE id > ${last} ORDER BY id LIMIT ${size}`);
    for (const [, id = "", isHit] of records) if (isHit === "t") found.add(id);
    last = records.at(-1)?.[0] ?? last;
    return { rows: records.length, isAtEnd: records.length < size };
  });
}
