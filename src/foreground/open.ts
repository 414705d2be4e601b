import { catalog } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { hasAfterDelete } from "../drain/hook-calls.ts";
import { type DrainError, usageError } from "../errors.ts";
import type { ForegroundStore } from "./store.ts";

// By the catalog alone, since naming a table in a closed schema is an error.
const INSTALLATION = catalog`
  SELECT has_schema_privilege(n.oid, 'USAGE') AND coalesce(has_function_privilege(p.oid, 'EXECUTE'), false),
         (SELECT count(*) = 6 FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attname = 'superseded_by',
                                   unnest('{SELECT,INSERT,UPDATE}'::text[]) privilege
          WHERE relnamespace = n.oid AND relname IN ('drains', 'runs') AND has_table_privilege(c.oid, privilege))
         AND EXISTS (SELECT FROM pg_proc f WHERE f.pronamespace = n.oid AND f.proname = 'add_tallies' AND has_function_privilege(f.oid, 'EXECUTE'))
  FROM pg_namespace n LEFT JOIN pg_proc p ON pronamespace = n.oid AND proname = 'may_commit' WHERE nspname = 'pgdrain'`;

/** Whether our schema is in this database, and how far it is open to this role. */
export async function readAccess({
  db,
}: Engine): Promise<{ schema: "absent" | "closed" | "open"; keepsRecords: boolean }> {
  const [[isOpen, keepsRecords] = []] = await db.withConnection((connection) => connection.rows(INSTALLATION));
  return { schema: isOpen === "t" ? "open" : isOpen ? "closed" : "absent", keepsRecords: keepsRecords === "t" };
}

/**
 * Work outside the queue needs no schema of ours. Where there is one, it heeds the pauses and owes its hooks there.
 * It keeps a record too, if the tables are current and its role may write them.
 */
export async function openForeground(engine: Engine, policy: string | null): Promise<ForegroundStore | undefined> {
  await engine.db.requireUsable();
  const { schema, keepsRecords } = await readAccess(engine);
  if (schema === "open") return new (await import("./store.ts")).ForegroundStore(engine, policy, keepsRecords).open();
  if (!hasAfterDelete(engine.config)) return undefined;
  throw needsSchema("afterDelete hooks need pg-drain's tables, so that a crash loses no call.");
}

export function needsSchema(problem: string): DrainError {
  const remedy = "Run pg-drain migrate, and give this role the grants that doctor --grants prints.";
  return usageError("not_migrated", `${problem} ${remedy}`);
}
