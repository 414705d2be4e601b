import { usageError } from "../errors.ts";

/** The SQL function `request_bulk` has the same limit. */
const MOST_KEYS = 5_000_000;
/** For a job's keys, compressed, which a process holds in memory. */
export const MOST_LIST_BYTES = 100e6;

export function requireFewEnough(keys: number, bytes = 0): void {
  if (keys <= MOST_KEYS && bytes <= MOST_LIST_BYTES) return;
  const limit =
    keys > MOST_KEYS ? `${MOST_KEYS.toLocaleString("en-US")} keys` : `${MOST_LIST_BYTES / 1e6} MB of compressed keys`;
  throw usageError("too_many_keys", `That is past one job's limit of ${limit}. Split it into several.`);
}
