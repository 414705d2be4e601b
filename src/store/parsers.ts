import pg, { type ClientBase, type Pool, type QueryConfig, type QueryResult } from "pg";

const { builtins, arrayParser } = pg.types;
const ARRAYS = { text: 1009, varchar: 1015, uuid: 2951, int4: 1007 };

const asText = (text: string): string => text;
const arrayOf =
  (parse: (text: string) => unknown) =>
  (text: string): unknown =>
    Reflect.get(arrayParser, "create")(text, parse).parse();

const PARSERS = new Map<number, (text: string) => unknown>([
  [builtins.BOOL, (text) => text === "t"],
  [builtins.TIMESTAMPTZ, (text) => new Date(text)],
  ...[builtins.INT2, builtins.INT4, builtins.FLOAT4, builtins.FLOAT8].map((oid) => [oid, Number] as const),
  ...[builtins.JSON, builtins.JSONB].map((oid) => [oid, JSON.parse] as const),
  // A heartbeat that cannot read the ids of its jobs takes them for lost.
  ...[ARRAYS.text, ARRAYS.varchar, ARRAYS.uuid].map((oid) => [oid, arrayOf(asText)] as const),
  [ARRAYS.int4, arrayOf(Number)],
]);

const types = { getTypeParser: (oid: number): unknown => PARSERS.get(oid) ?? asText } as QueryConfig["types"];

/** A query on our tables or pg-boss's. An application may have changed how pg parses any type, for its pool or for all. */
export function queryOwnTables(
  source: Pool | ClientBase,
  query: string | QueryConfig,
  values?: unknown[],
): Promise<QueryResult> {
  return source.query({ ...(typeof query === "string" ? { text: query } : query), types }, values);
}
