import { type Entry, entriesOf, tableNames } from "../../catalog/entries.ts";
import { loadRules } from "../../catalog/load-rules.ts";
import { splitName } from "../../catalog/names.ts";
import type { AllowedTrigger } from "../../catalog/settings.ts";
import type { ForeignKey } from "../../catalog/types.ts";
import { catalog } from "../../db/sql.ts";
import type { Engine } from "../../drain/engine.ts";
import { resolveExpiries } from "../../retention/policy.ts";
import { engineIn, policySchemas } from "../../retention/schemas.ts";
import type { Archive } from "../archives.ts";

/**
 * An entry that has gone stale must not stop an undo that it has no bearing on. Rules for columns bear on it only as far
 * as they make or override a link or a `detach`, and none does whose table has gone. A link must still name a table:
 * if it were misspelt, rows of an erased parent would come back.
 */
async function entriesForRestore({ db, config }: Engine): Promise<Entry[]> {
  const all = entriesOf(config).filter(({ isTable }) => !isTable);
  const hasReferences = all.some(({ setting }) => setting === "links" || setting === "detach");
  const entries = all.filter(({ setting }) => hasReferences || setting === "allowTriggers");
  const names = entries.map((entry) => splitName(tableNames(entry)[0] as string));
  const schemas = names.map((parts, i) => (entries[i]?.pattern ? undefined : parts.at(-2)));
  const exists = await db.readAtLength((tx) =>
    tx.rows(catalog`
      SELECT name = '*' OR EXISTS (
        SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = name AND nspname = coalesce(schema, nspname))
      FROM unnest(${schemas}::name[], ${names.map((parts) => parts.at(-1))}::name[]) WITH ORDINALITY given (schema, name, position)
      ORDER BY position`),
  );
  return entries.filter(({ setting }, i) => setting === "links" || exists[i]?.[0] === "t");
}

/** What the configuration says of a restore. `references` has the links, and the foreign keys that `detach` names. */
export async function configuredFor(
  engine: Engine,
  archives: readonly Archive[],
): Promise<{ references: ForeignKey[]; allowedTriggers: readonly AllowedTrigger[] }> {
  const { allForeignKeys, allowedTriggers } = await loadRules(engine.db, await entriesForRestore(engine), true);
  // A sweep of orphans took rows that had no parent even then.
  const swept = new Set<string>();
  for (const policy of new Set(archives.map((archive) => archive.policy)))
    if (policy !== null && engine.config.retention[policy]?.orphans.length)
      for (const schema of (await policySchemas(engine, policy)) ?? [undefined])
        for (const { expiry } of await resolveExpiries(engineIn(engine, { policy, schema }), policy))
          if (expiry.link) swept.add(expiry.link.label);
  const references = allForeignKeys.filter(({ origin, label }) => origin !== "server" && !swept.has(label));
  return { references, allowedTriggers };
}
