import type { Schema } from "../catalog/load.ts";
import type { Column } from "../catalog/types.ts";
import { type DrainError, type Finding, refusal } from "../errors.ts";
import { asWarning, finding } from "../findings/catalogue.ts";
import { canBeReused, keyWith, requireKeys } from "../rows/parent.ts";

// A request names its row by key, and another row can take that key meanwhile. A guard tells the two apart. Without one,
// a request takes only the very version of the row that it saw, which hardly any row still is after a delay.

/** The keys of the parent's table that can pass on, with no guard to tell. */
export function unguardedKeys({ graph, parentSettings }: Schema): Column[][] {
  return parentSettings?.where === undefined ? requireKeys(graph.root.table).filter(canBeReused) : [];
}

/** The key that has these columns, if it is one of those. */
export function unguardedKey(schema: Schema, columns: readonly string[]): Column[] | undefined {
  const key = keyWith(schema.graph.root.table, columns);
  return schema.parentSettings?.where === undefined && canBeReused(key) ? key : undefined;
}

export function needsGuard({ graph }: Schema, key: readonly Column[], when: "always" | "delayed" | "written"): Finding {
  const { label, settingName } = graph.root.table;
  return finding("needs_guard", { table: label, parent: settingName, columns: key.map(({ name }) => name), when });
}

export function delayRefusal(schema: Schema, key: readonly Column[]): DrainError {
  return refusal("delay this drain", [needsGuard(schema, key, "delayed")]);
}

/** For a request that has a delay, and whose key has these columns. */
export function requireSafeDelay(schema: Schema, columns: readonly string[]): void {
  const key = unguardedKey(schema, columns);
  if (key) throw delayRefusal(schema, key);
}

/** For `doctor`. It is an error only where a configured delay would have every request refused. */
export function delayFindings(schema: Schema): Finding[] {
  const keys = unguardedKeys(schema);
  const refusesAll = schema.parentSettings?.delay && keys.length === requireKeys(schema.graph.root.table).length;
  return keys.map((key) =>
    refusesAll ? needsGuard(schema, key, "delayed") : asWarning(needsGuard(schema, key, "always")),
  );
}
