import { unescape as unescapeUrl } from "node:querystring";
import { DrainError } from "../errors.ts";

/** drizzle wraps an error in one whose message lists the query's values, which must not be logged. */
function unwrapped(error: unknown): unknown {
  return error instanceof Error && "params" in error && error.cause ? error.cause : error;
}

/** The SQLSTATE of an error from the server. Matched by shape, since a caller's pool may use another copy of pg. */
export function sqlState(thrown: unknown): string | undefined {
  const error = unwrapped(thrown);
  return error instanceof Error && "severity" in error && "code" in error ? String(error.code) : undefined;
}

/** The text of the statement that an error came from. */
export const failedStatements = new WeakMap<object, string>();

/** A transaction's time ran out between two of its statements. */
export class TimeIsUp extends Error {}

/** Also a lock table that is full, which the server reports as shared memory, with a hint that names the setting. */
export function isLockConflict(error: unknown): boolean {
  const isTableFull =
    sqlState(error) === "53200" && /max_locks/.test((unwrapped(error) as { hint?: string }).hint ?? "");
  return isTableFull || ["55P03", "40P01", "40001"].includes(sqlState(error) ?? "");
}

export function isTimeout(error: unknown): boolean {
  return error instanceof TimeIsUp || sqlState(error) === "57014";
}

/** A foreign key objected. PostgreSQL 18 reports RESTRICT with a code of its own. */
export function isKeyViolation(error: unknown): boolean {
  return ["23503", "23001"].includes(sqlState(error) ?? "");
}

/** An error of our own that counts as a lost connection, so that a worker waits and tries again. */
export function connectionError(message: string): Error {
  return Object.assign(new Error(message), { code: "ETIMEDOUT" });
}

export function isConnectionLoss(thrown: unknown): boolean {
  const error = unwrapped(thrown);
  const state = sqlState(error);
  if (state) return /^(08|57P0[1235]|53300|25P03)/.test(state);
  if (!(error instanceof Error) || error instanceof DrainError) return false;
  const code = "code" in error ? String(error.code) : "";
  return (
    /^(ECONN|EPIPE|ETIMEDOUT|EHOSTUNREACH|ENETUNREACH|ENOTFOUND|EAI_AGAIN)/.test(code) ||
    ("syscall" in error && error.syscall === "connect") ||
    /Connection terminated|not queryable|timeout exceeded when trying to connect|Query read timeout/.test(error.message)
  );
}

/** For an error in connecting. 42501 is a role without CONNECT, and PgBouncer reports a wrong password as 08P01. */
export function rejectsLogin(error: unknown): boolean {
  const state = sqlState(error) ?? "";
  if (state.startsWith("28") || state === "42501" || lacksPassword(error)) return true;
  return state === "08P01" && /authentication failed/.test(messageOf(error));
}

function lacksPassword(error: unknown): boolean {
  return /^SASL: .*client password must be/.test(messageOf(error));
}

/** The server ended the session, because its transaction outlasted `transaction_timeout`. */
export function isTransactionTimeout(error: unknown): boolean {
  return sqlState(error) === "25P04";
}

export function endsSession(error: unknown): boolean {
  return isConnectionLoss(error) || isTransactionTimeout(error);
}

/** The server refused the statement for what it does, so sending it again would not help. */
export function isRejection(error: unknown): boolean {
  const state = sqlState(error);
  return state !== undefined && !/^(08(?!P01)|25|28|40|53|55P03|57|58|XX)/.test(state);
}

/** Only the message, and for bad data without the value: both that and the server's `detail` can be a row's contents. */
export function messageOf(error: unknown): string {
  const [message, state = ""] = [messageAboutInput(error), sqlState(error)];
  const safe = state.startsWith("22") ? message.replace(/\p{QMark}.*\p{QMark}/su, '"…"') : message;
  // The server does not say which expression failed. catalog/protect.ts marks those of holds, with encoded names.
  const marks = (failedStatements.get(error as object) ?? "").matchAll(/\/\* protect (\S+) \*\//g);
  const held = new Set([...marks].map(([, table = ""]) => unescapeUrl(table)));
  if (held.size === 0 || !/^(2[12F]|3[89]|P0)/.test(state)) return safe;
  const remedy = "Make that condition work for every row, for example with CASE or NULLIF";
  return `${safe}, while checking the where of ${[...held].join(" or ")} in protect. ${remedy}`;
}

/** For a statement that read no row, so that any value in the message is the caller's own. */
export function messageAboutInput(thrown: unknown): string {
  const error = unwrapped(thrown);
  if (error instanceof AggregateError) return messageAboutInput(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}

function isTlsFailure(error: unknown): boolean {
  const { code, message } = Object(unwrapped(error));
  return (
    /CERT|^ERR_(TLS|SSL)|^UNABLE_TO_VERIFY/.test(code) || message === "The server does not support SSL connections"
  );
}

const REMEDIES: Record<string, string> = {
  "25006": "Connect to the primary, as a role that may write.",
  "25P04":
    "Raise transaction_timeout for this role, or turn it off: ALTER ROLE CURRENT_USER SET transaction_timeout = 0",
  "42501": "Use a role that has this privilege; pg-drain doctor --grants prints what a worker needs.",
  "55P03": "Another session holds a lock on one of the tables or rows. Try again once it has ended.",
};

/** Any error as a `DrainError`, which is safe to log and to store. */
export function toDrainError(error: unknown): DrainError {
  if (error instanceof DrainError) return error;
  const unreachable = (cause: string, remedy: string): DrainError =>
    new DrainError("failed", "database_unreachable", `Cannot reach the database: ${cause}. ${remedy}`);
  if (isConnectionLoss(error) || /^(28|3D000)/.test(sqlState(error) ?? ""))
    return unreachable(messageOf(error), "Check DATABASE_URL or the PG* variables, and that the server is up.");
  if (isTlsFailure(error))
    return unreachable(messageOf(error), "Check sslmode and sslrootcert, in DATABASE_URL or the PG* variables.");
  if (lacksPassword(error)) {
    const remedy =
      "Give it in DATABASE_URL or PGPASSWORD. If the configuration has it, check that with pg-drain doctor.";
    return unreachable("the server asks for a password", remedy);
  }
  const state = sqlState(error);
  const remedy = REMEDIES[state ?? ""];
  const message = remedy ? `${messageOf(error)}. ${remedy}` : messageOf(error);
  if (state === "42501") return new DrainError("failed", "missing_grant", message);
  return new DrainError("failed", state ? "database_error" : "unexpected_error", message);
}
