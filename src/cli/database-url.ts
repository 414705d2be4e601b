import pg from "pg";
import { secureConfig } from "../db/security.ts";
import { usageError } from "../errors.ts";

/** pg takes nearly any text for a URL, and then part of a password for a host or database, which errors quote. */
const SHAPE = /^(postgres(ql)?:\/\/[^/?#]*(\/[^?#@]*)?(\?[^#]*)?$|socket:|\/)/i;

/** The end of a password with a `?` in it: an `@` in a parameter's name, or before the real host and path. */
const CUT_PASSWORD = /[?&][^=&]*@|:\/\/([^/]*|[^/@]*:[^@]*)\?[^@]*@[^&]*\//;

/** Undefined leaves the connection to the `PG*` variables. */
export function databaseUrl(): string | undefined {
  const url = process.env.DATABASE_URL?.trim();
  if (!url) return undefined;
  const remedy = "Write postgres://user:password@host:5432/database, and percent-encode any / ? # @ in the password.";
  const malformed = usageError("invalid_database_url", `DATABASE_URL is not a PostgreSQL URL. ${remedy}`);
  if (!SHAPE.test(url) || CUT_PASSWORD.test(url)) throw malformed;
  try {
    new pg.Client(secureConfig(url).config);
  } catch (error) {
    // Any other error is about a parameter, and says so.
    throw error instanceof TypeError || error instanceof URIError ? malformed : error;
  }
  return url;
}
