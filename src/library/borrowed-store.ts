import pg, { type Pool, type QueryArrayConfig } from "pg";
import { toDrainError } from "../db/errors.ts";
import { watched } from "../db/watched.ts";
import { DrainError, usageError } from "../errors.ts";
import { drizzle } from "../store/drizzle.ts";
import { execute, isPool, type Queryable, serverError } from "../store/executor.ts";
import type { Store } from "../store/store.ts";

/**
 * Our tables, by way of whatever connection an application has, and inside its transaction if it is in one. Each
 * statement must return rows. The libraries type parameters and parse results each in its own way, and an application
 * may have changed that, so values go as literals and rows come back as the text of JSON.
 */
export function borrowStore(caller: string, db: Queryable): Store {
  const source = isPool(db) ? watched(db) : db;
  const query = async ({ text, rowMode }: Partial<QueryArrayConfig>, values: unknown[]): Promise<object> => {
    const inlined = text?.replace(/\$(\d+)/g, (_, position) => literal(values[position - 1]));
    const statement = `WITH found AS (${inlined}) SELECT to_json(found)::text AS json FROM found`;
    const rows = (await execute<{ json: string }>(caller, source, statement)).map(({ json }) => parseExactly(json));
    return { rows: rowMode === "array" ? rows.map(Object.values) : rows };
  };
  return drizzle({ client: { query } as Pool });
}

function literal(value: unknown): string {
  if (value === null) return "NULL";
  return pg.escapeLiteral(Array.isArray(value) ? `{${value.map((item) => JSON.stringify(item))}}` : String(value));
}

/** A whole number that a float would round stays text. */
function parseExactly(json: string): object {
  return JSON.parse(json, (_, value, context?: { source?: string }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? context?.source : value,
  );
}

const READ_GRANTS = [
  "GRANT USAGE ON SCHEMA pgdrain TO <role>",
  "GRANT SELECT ON pgdrain.drains, pgdrain.runs, pgdrain.pauses, pgdrain.progress, pgdrain.archives TO <role>",
  "GRANT SELECT (archive_id, row_count, bytes) ON pgdrain.archive_rows TO <role>",
];
const CANCEL_GRANT =
  "GRANT UPDATE (status, attempt, waiting, finished_at, is_half_done, announced) ON pgdrain.drains TO <role>";

/** What a statement on a borrowed store threw, as a `DrainError`. */
export function explain(caller: string, thrown: unknown): DrainError {
  const error = thrown instanceof Error && "params" in thrown ? thrown.cause : thrown;
  const { state, message } = serverError(error);
  // A missing schema, table or column.
  if (["3F000", "42P01", "42703"].includes(state))
    return usageError("not_migrated", "The database lacks pg-drain's current tables. Run: pg-drain migrate");
  if (state !== "42501") return Object.assign(toDrainError(error), error instanceof DrainError ? {} : { cause: error });
  const grants = [...READ_GRANTS, ...(caller === "cancelDrain" ? [CANCEL_GRANT] : [])];
  return new DrainError("refused", "missing_grant", `${caller}: ${message}. Run: ${grants.join("; ")};`);
}
