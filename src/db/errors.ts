import { DrainError } from "../errors.ts";

/** The SQLSTATE of an error from the server. Matched by shape, since a caller's pool may use another copy of pg. */
export function sqlState(error: unknown): string | undefined {
  return error instanceof Error && "severity" in error && "code" in error ? String(error.code) : undefined;
}

export function isLockConflict(error: unknown): boolean {
  return ["55P03", "40P01", "40001"].includes(sqlState(error) ?? "");
}

export function isTimeout(error: unknown): boolean {
  return sqlState(error) === "57014";
}

/** A foreign key objected. PostgreSQL 18 reports RESTRICT with a code of its own. */
export function isKeyViolation(error: unknown): boolean {
  return ["23503", "23001"].includes(sqlState(error) ?? "");
}

export function isConnectionLoss(error: unknown): boolean {
  const state = sqlState(error);
  if (state) return /^(08|57P0[1235]|53300|25P0[34])/.test(state);
  if (!(error instanceof Error) || error instanceof DrainError) return false;
  const code = "code" in error ? String(error.code) : "";
  return (
    /^(ECONN|EPIPE|ETIMEDOUT|EHOSTUNREACH|ENETUNREACH|ENOTFOUND|EAI_AGAIN)/.test(code) ||
    ("syscall" in error && error.syscall === "connect") ||
    /Connection terminated|not queryable|timeout exceeded when trying to connect/.test(error.message)
  );
}

/** Only the message: the server's `detail` can quote a row's contents. */
export function messageOf(error: unknown): string {
  if (error instanceof AggregateError) return messageOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}

/** Any error as a `DrainError`, which is safe to log and to store. */
export function toDrainError(error: unknown): DrainError {
  if (error instanceof DrainError) return error;
  if (isConnectionLoss(error) || /^(28|3D000)/.test(sqlState(error) ?? "")) {
    const remedy = "Check DATABASE_URL or the PG* variables, and that the server is up.";
    return new DrainError(
      "failed",
      "database_unreachable",
      `Cannot reach the database: ${messageOf(error)}. ${remedy}`,
    );
  }
  return new DrainError("failed", sqlState(error) ? "database_error" : "unexpected_error", messageOf(error));
}
