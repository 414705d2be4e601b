import type { ClientBase } from "pg";
import { usageError } from "../errors.ts";
import { connectionError } from "./errors.ts";

const IS_STANDBY = "pg_catalog.pg_is_in_recovery()";
const IS_READ_ONLY = "pg_catalog.current_setting('transaction_read_only')::bool";

/** What each value of `target_session_attrs` asks of a session. With one host, `prefer-standby` asks nothing. */
const DEMANDS = new Map<string, { test: string; otherwise: string } | undefined>([
  ["any", undefined],
  ["prefer-standby", undefined],
  ["primary", { test: `NOT ${IS_STANDBY}`, otherwise: "the server is a standby" }],
  ["standby", { test: IS_STANDBY, otherwise: "the server is no standby" }],
  ["read-write", { test: `NOT ${IS_READ_ONLY}`, otherwise: "the session is read-only" }],
  ["read-only", { test: IS_READ_ONLY, otherwise: "the session is not read-only" }],
]);

/** Gives the check that psql makes of each new connection, and pg does not. */
export function sessionCheck(parameters: Map<string, string>): (client: ClientBase) => Promise<void> {
  const wanted = parameters.get("target_session_attrs") || process.env.PGTARGETSESSIONATTRS || "any";
  if (!DEMANDS.has(wanted)) {
    const problem = `target_session_attrs (or PGTARGETSESSIONATTRS) is one of ${[...DEMANDS.keys()].join(", ")}.`;
    throw usageError("invalid_database_url", problem);
  }
  const demand = DEMANDS.get(wanted);
  return async (client) => {
    if (!demand || (await client.query(`SELECT WHERE ${demand.test}`)).rowCount === 1) return;
    throw connectionError(`${demand.otherwise}, and target_session_attrs is ${wanted}`);
  };
}
