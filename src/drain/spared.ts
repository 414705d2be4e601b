import type { Key } from "../catalog/types.ts";
import type { Edge } from "../rows/hop.ts";
import type { Row } from "../rows/row.ts";
import type { Survey } from "./survey.ts";

/**
 * Of several roots surveyed together, those that must stay whole, by id, each with the key that protects it.
 * A root stays if a row that stays protects anything below it; then all below it stays, and may protect others.
 */
export function sparedRoots(roots: readonly Row[], { rows, cascades, claims }: Survey): Map<string, Key> {
  const rootIds = new Set(roots.map(({ id }) => id));
  const protections = claims.filter(({ key }) => key.role === "protect");
  const obstacles = protections.filter(({ child }) => !rows.has(child.id));
  if (obstacles.length === 0) return new Map();

  const [up, down] = [Map.groupBy(cascades, ({ child }) => child.id), Map.groupBy(cascades, ({ parent }) => parent.id)];
  const heldBy = Map.groupBy(protections, ({ child }) => child.id);
  const blocked = new Map<string, Key>();
  const staying = new Set<string>();

  const keep = (root: string): void => {
    const open = [root];
    for (const id of open) {
      if (staying.has(id)) continue;
      staying.add(id);
      for (const claim of heldBy.get(id) ?? []) obstacles.push(claim);
      // Another root in the cascade answers for itself.
      for (const { child } of down.get(id) ?? []) if (!rootIds.has(child.id)) open.push(child.id);
    }
  };
  const block = ({ key, parent }: Edge): void => {
    const open = [parent.id];
    for (const id of open) {
      if (blocked.has(id)) continue;
      blocked.set(id, key);
      if (rootIds.has(id)) keep(id);
      for (const edge of up.get(id) ?? []) open.push(edge.parent.id);
    }
  };
  for (const obstacle of obstacles) block(obstacle);
  return new Map([...blocked].filter(([id]) => rootIds.has(id)));
}

/** Whether a row below the roots holds a claim. If the server would remove it in time is the preflight's to judge. */
export function dependsOnOrder(roots: readonly Row[], { rows, claims }: Survey): boolean {
  const rootIds = new Set(roots.map(({ id }) => id));
  return claims.some(({ child }) => rows.has(child.id) && !rootIds.has(child.id));
}
