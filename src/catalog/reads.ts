import type { Connection } from "../db/connection.ts";
import { catalog, condition, type Sql, sql } from "../db/sql.ts";
import { callsIn, readCalled, wordsIn } from "./code.ts";
import { from } from "./expressions.ts";
import type { Graph } from "./graph.ts";
import { splitName } from "./names.ts";
import type { Source, Table } from "./types.ts";

// Which tables a user's SQL reads. A plan shows those of its subqueries and views, and nothing of what a function does.

const OPERATOR = /[-+*/<>=~!@#%^&|`?]+/g;
/** These run SQL that is put together on the way. */
const DYNAMIC = /^(execute|spi_\w+|dblink\w*|\w+_to_xml\w*)$/;

/** Whether SQL names a function that was written in the database. */
export async function callsUserFunction(tx: Connection, text: string): Promise<boolean> {
  return (await readCalled(tx, [text])).flat().length > 0;
}

/** The words in the functions and operators that SQL calls, and in the functions, views and partitions that those name in turn. */
async function wordsBehind(tx: Connection, text: string): Promise<Set<string>> {
  const sources = new Set<string>();
  for (let [code, known] = [text, -1]; sources.size > known; code = [...sources].join(";")) {
    known = sources.size;
    for (const { body } of (await readCalled(tx, [code])).flat()) sources.add(body);
    const found = await tx.rows(catalog`
      WITH named AS (SELECT oid, relkind FROM pg_class WHERE relname = ANY (${[...sources].flatMap(wordsIn)}::name[]))
      SELECT oprcode || '()' FROM pg_operator
      WHERE oprname = ANY (${code.match(OPERATOR)}::name[]) AND oprnamespace <> 'pg_catalog'::regnamespace
      UNION SELECT pg_get_viewdef(oid) FROM named WHERE relkind = 'v'
      UNION SELECT inhrelid::regclass::text FROM named JOIN pg_inherits ON inhparent = named.oid`);
    for (const source of found.flat()) sources.add(source);
  }
  const builtIn = callsIn(text).flatMap(({ name }) => (DYNAMIC.test(name) ? name : []));
  return new Set([...builtIn, ...[...sources].flatMap(wordsIn)]);
}

/** `tables` are those that the plan reads, as SQL, each as often as it does. Fails if the role may not read one. */
export async function explain(tx: Connection, query: Sql): Promise<{ tables: string[]; expressions: string }> {
  const plan = await tx.value(sql`EXPLAIN (VERBOSE, FORMAT JSON) ${query}`);
  const [found] = await tx.objects<{ tables: string[]; expressions: string }>(catalog`
    WITH parts (part) AS (SELECT jsonb_path_query(${plan}::jsonb, 'strict $.**'))
    SELECT ARRAY(SELECT format('%I.%I', part ->> 'Schema', part ->> 'Relation Name') FROM parts
                 WHERE part -> 'Relation Name' IS NOT NULL) AS tables,
           (SELECT string_agg(part #>> '{}', ', ') FROM parts WHERE jsonb_typeof(part) = 'string') AS expressions`);
  return found as NonNullable<typeof found>;
}

export async function tablesRead(tx: Connection, query: Sql): Promise<string[]> {
  return (await explain(tx, query)).tables;
}

/** One scan of each physical table is for the row itself. */
export function besidesOwnRow({ physicalTables }: Source, scans: readonly string[]): Set<string> {
  const own = new Set(physicalTables.map(({ sqlName }) => sqlName));
  return new Set(scans.filter((table) => !own.delete(table)));
}

/** The tables, as SQL, whose other rows decide whether a row meets a condition. Fails if the role may not read one. */
export async function otherRowsRead(tx: Connection, source: Source, where: Sql): Promise<Set<string>> {
  return besidesOwnRow(source, await tablesRead(tx, sql`SELECT FROM ${from(source)} WHERE ${where}`));
}

/** What an expression on a row may read besides that row. It errs towards more. */
export interface Reading {
  readonly tables: readonly Table[];
  mayReadColumn(name: string): boolean;
  /** Completes "the expression …". */
  describe(table: Table): string;
}

/** Among the graph's tables. Nothing where a grant is missing, which the preflight refuses. */
export async function readingOf(tx: Connection, graph: Graph, source: Source, expression: string): Promise<Reading> {
  const plan = await tx.rehearse(() => explain(tx, sql`SELECT ${condition(expression)} FROM ${from(source)}`));
  const { tables, expressions } = plan instanceof Error ? { tables: [], expressions: "" } : plan;
  const scanned = besidesOwnRow(source, tables);
  const words = await wordsBehind(tx, expressions);
  const isDynamic = [...words].some((word) => DYNAMIC.test(word));
  const isNamed = ({ alias }: Table): boolean => words.has(splitName(alias)[0] as string);
  return {
    tables: [...graph.tables].filter((table) => scanned.has(table.sqlName) || isDynamic || isNamed(table)),
    mayReadColumn: (name) => isDynamic || words.has(name) || expression.toLowerCase().includes(name.toLowerCase()),
    describe(table) {
      if (scanned.has(table.sqlName)) return `reads ${table.label}`;
      return `calls a function that ${isNamed(table) ? "names" : "runs dynamic SQL, and so may read"} ${table.label}`;
    },
  };
}
