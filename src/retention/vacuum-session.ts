import { announcedPid } from "../db/activity.ts";
import type { Connection } from "../db/connection.ts";
import { catalog, raw, sql } from "../db/sql.ts";

/** Autovacuum's default pace. */
export const COST_DELAY_MS = 2;

/** A server that is too old for one of these does not list it. */
const SETTINGS = catalog`
  SELECT name, setting FROM pg_settings
  WHERE name IN ('vacuum_cost_delay', 'statement_timeout', 'lock_timeout', 'transaction_timeout')`;

export interface VacuumSession {
  readonly isThrottled: boolean;
  /** The timeouts that are still in force. */
  readonly timeouts: readonly string[];
  restore(): Promise<void>;
}

/**
 * Slows VACUUM down and turns the role's timeouts off. It runs outside any transaction, so only a session can carry
 * its settings. A pooler would hand those on to other clients, so behind one nothing is changed.
 */
export async function prepareSession(connection: Connection): Promise<VacuumSession> {
  const before: Record<string, string> = Object.fromEntries(await connection.rows(SETTINGS));
  const isThrottled = before.vacuum_cost_delay !== "0";
  const timeouts = Object.keys(before).filter((name) => name.endsWith("_timeout") && before[name] !== "0");
  const isPooled = (await connection.value(raw("SELECT pg_backend_pid()"))) !== announcedPid(connection.client);
  if (isPooled) return { isThrottled, timeouts, restore: async () => {} };

  const set = (values: Record<string, string>): Promise<unknown> =>
    connection.rows(sql`SELECT set_config(key, value, false) FROM json_each_text(${JSON.stringify(values)})`);
  const off = Object.fromEntries(timeouts.map((name) => [name, "0"]));
  await set(isThrottled ? off : { ...off, vacuum_cost_delay: `${COST_DELAY_MS}` });
  // This fails only on a connection that is lost, and the settings with it.
  return { isThrottled: true, timeouts: [], restore: async () => void (await set(before).catch(() => {})) };
}
