import type { Schema } from "../catalog/load.ts";
import type { Column } from "../catalog/types.ts";
import { type DrainError, type Finding, refusal } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { canBeReused, keyWith, requireKeys } from "../rows/parent.ts";

// A request names its row by key. If the row goes during a delay and another takes its key, only a guard tells them apart.

function isUnguarded({ parentSettings }: Schema, key: readonly Column[]): boolean {
  return parentSettings?.where === undefined && canBeReused(key);
}

/** The keys of the parent's table by which no request may wait. */
export function unguardedKeys(schema: Schema): Column[][] {
  return requireKeys(schema.graph.root.table).filter((key) => isUnguarded(schema, key));
}

function needsGuard({ graph }: Schema, key: readonly Column[]): Finding {
  const { label, settingName } = graph.root.table;
  return finding("needs_guard", { table: label, parent: settingName, columns: key.map(({ name }) => name) });
}

export function delayRefusal(schema: Schema, key: readonly Column[]): DrainError {
  return refusal("delay this drain", [needsGuard(schema, key)]);
}

/** For a request that has a delay, and whose key has these columns. */
export function requireSafeDelay(schema: Schema, columns: readonly string[]): void {
  const key = keyWith(schema.graph.root.table, columns);
  if (isUnguarded(schema, key)) throw delayRefusal(schema, key);
}

/** A configured delay under which every request would be refused. */
export function delayFindings(schema: Schema): Finding[] {
  const keys = schema.parentSettings?.delay ? unguardedKeys(schema) : [];
  return keys.length === requireKeys(schema.graph.root.table).length ? keys.map((key) => needsGuard(schema, key)) : [];
}
