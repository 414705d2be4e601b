import { type ConstructorOptions, PgBoss } from "pg-boss";
import { queryOwnTables } from "../store/parsers.ts";
import type { Store } from "../store/store.ts";

export const TICK_QUEUE = "retention-tick";
export const PRUNE_QUEUE = "prune";

/** For `work()`. The dispatcher looks at all queues in one statement, and wakes the slots of those that have a job. */
export const WOKEN_ONLY = { pollingIntervalSeconds: 120 };

type BossDatabase = NonNullable<ConstructorOptions["db"]>;

/** Makes pg-boss use our pool, or join one of our transactions. */
export function bossDatabase({ $client }: Store): BossDatabase {
  return { executeSql: (text, values) => queryOwnTables($client, text, values) };
}

export function createBoss(store: Store, options: ConstructorOptions): PgBoss {
  return new PgBoss({ schema: "pgdrain_boss", db: bossDatabase(store), ...options });
}
