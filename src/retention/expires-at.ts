import { from } from "../catalog/expressions.ts";
import type { Connection } from "../db/connection.ts";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import type { Expiry } from "./policy.ts";
import { TIMESTAMPTZ } from "./time-column.ts";

/** Reads no row. A missing grant passes, since a finding names it with its cure. */
export async function validateExpiresAt(tx: Connection, { source, setting, expiresAt }: Expiry): Promise<void> {
  if (expiresAt === undefined) return;
  const text = raw(`${expiresAt}\n`);
  const wrong = (message: string): Error => usageError("invalid_config", `${setting}.expiresAt: ${message}`);
  const ask = async (query: Sql): Promise<string | undefined> => {
    const answer = await tx.rehearse(() => tx.value(query));
    if (!(answer instanceof Error)) return answer;
    if (sqlState(answer) === "42501") return undefined;
    const remedy = `Write one SQL expression of type timestamptz, in which the table is called ${source.table.alias}.`;
    throw wrong(`${messageAboutInput(answer)}. ${remedy}`);
  };

  // Text that parses both in a CASE and in parentheses cannot break out of either.
  await ask(sql`SELECT FROM ${from(source)} WHERE CASE WHEN true THEN ${text} END IS NULL LIMIT 0`);
  // coalesce turns a domain into its base type.
  const type = await ask(sql`SELECT pg_typeof(coalesce((SELECT (${text}) FROM ${from(source)} LIMIT 0), NULL))`);
  if (type !== undefined && type !== TIMESTAMPTZ) {
    const remedy = "Convert it, as with expires AT TIME ZONE 'UTC', to_timestamp(expires) or expires::timestamptz.";
    throw wrong(`it is of type ${type}, and must be a timestamptz. ${remedy}`);
  }
  if (!((await tx.rehearse(() => tx.rows(sql`SELECT (${text}) LIMIT 0`))) instanceof Error))
    throw wrong("it reads no column, so all rows would expire at once. For an age, give column and olderThan.");
}
