import { raw } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { hasAfterDelete } from "../drain/hook-calls.ts";
import { type DrainError, usageError } from "../errors.ts";
import type { ForegroundStore } from "./store.ts";

const INSTALLATION = raw(`
  SELECT has_schema_privilege(n.oid, 'USAGE') AND coalesce(has_function_privilege(p.oid, 'EXECUTE'), false)
  FROM pg_namespace n LEFT JOIN pg_proc p ON pronamespace = n.oid AND proname = 'may_commit' WHERE nspname = 'pgdrain'`);

/** Whether our schema is in this database, and open to this role. */
export async function installation(engine: Engine): Promise<"absent" | "closed" | "open"> {
  const isOpen = await engine.db.withConnection((connection) => connection.value(INSTALLATION));
  if (isOpen === undefined) return "absent";
  return isOpen === "t" ? "open" : "closed";
}

/** Work outside the queue needs no schema of ours. Where there is one, it heeds the pauses and owes its hooks there. */
export async function openForeground(engine: Engine, policy: string | null): Promise<ForegroundStore | undefined> {
  await engine.db.requireUsable();
  if ((await installation(engine)) === "open") return (await import("./store.ts")).ForegroundStore.open(engine, policy);
  if (!hasAfterDelete(engine.config)) return undefined;
  throw needsSchema("afterDelete hooks need pg-drain's tables, so that a crash loses no call.");
}

export function needsSchema(problem: string): DrainError {
  const remedy = "Run pg-drain migrate, and give this role the grants that doctor --grants prints.";
  return usageError("not_migrated", `${problem} ${remedy}`);
}
