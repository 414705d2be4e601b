import pg, { type ClientBase, type Pool, type QueryConfig, type QueryResult } from "pg";

const { builtins, arrayParser } = pg.types;
const TEXT_ARRAYS = [1009, 1015];

const asText = (text: string): string => text;
const asArray = (text: string): unknown => Reflect.get(arrayParser, "create")(text, asText).parse();

const PARSERS = new Map<number, (text: string) => unknown>([
  [builtins.BOOL, (text) => text === "t"],
  [builtins.TIMESTAMPTZ, (text) => new Date(text)],
  ...[builtins.INT2, builtins.INT4, builtins.FLOAT4, builtins.FLOAT8].map((oid) => [oid, Number] as const),
  ...[builtins.JSON, builtins.JSONB].map((oid) => [oid, JSON.parse] as const),
  ...TEXT_ARRAYS.map((oid) => [oid, asArray] as const),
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
