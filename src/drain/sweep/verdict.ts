import type { Graph } from "../../catalog/graph.ts";
import { blocksOnPurpose } from "../../catalog/protect.ts";
import type { ForeignKey } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { traceAncestry } from "../../rows/ancestry.ts";
import type { Manner, Step } from "../../rows/level-query.ts";
import { findParents, type Reference } from "../../rows/references.ts";
import { atRows, type Row, rowsOf, uniqueRows } from "../../rows/row.ts";
import { inTable, type PhysicalSelection } from "../../rows/select.ts";
import { type Blocker, Walk, type WalkRules } from "../../rows/walk.ts";
import { Rollback } from "../batch/rollback.ts";
import { tooHeavy } from "../count.ts";

/** Which of a chunk's roots may go now, and why the others stay. */
export interface Verdict {
  /** How many stay, by the foreign key that protects them. */
  readonly skippedByKey: Record<string, number>;
  /** One of the rows that make them stay. */
  readonly obstacle?: Blocker;
  /** Starts with the roots that may go, and any from elsewhere in the table that must go together with them. */
  readonly going: Walk;
}

export interface Hearing {
  readonly tx: Connection;
  readonly graph: Graph;
  readonly rules: WalkRules;
  /** Picks, among rows of the roots' table, those that are roots too. */
  rootsAmong(rows: readonly Row[]): Promise<Row[]>;
}

/** Judges roots of one table. Throws a `heavy` rollback if more rows hang on them than the rules allow. */
export async function judge(hearing: Hearing, chunk: PhysicalSelection): Promise<Verdict> {
  const { tx, graph, rules, rootsAmong } = hearing;
  const manner = (step: Step): Partial<Manner> => (step.foreignKey ? (rules.manner?.(step) ?? {}) : { lists: true });
  const at = (rows: readonly Row[]): Step[] => [{ rows: inTable(chunk.physical, atRows(rows)) }];
  const walkFrom = (steps: Step[], roles: readonly string[]): Walk =>
    new Walk(tx, graph, { ...rules, manner, repeats: ({ role }) => roles.includes(role) }).start(steps);
  const look = async (steps: Step[]): Promise<Walk> => {
    const walk = walkFrom(steps, ["cascade"]);
    if (await walk.toEnd()) return walk;
    throw await tooHeavy(tx, graph, walk);
  };
  const strangersIn = (walk: Walk, from = 0): Row[] =>
    walk.blockers
      .slice(from)
      .flatMap(({ foreignKey, row }) =>
        foreignKey.role === "protect" && !blocksOnPurpose(foreignKey) && row.table === chunk.physical && !walk.has(row)
          ? row
          : [],
      );

  const first = await look([{ rows: chunk }]);
  if (first.blockers.length === 0) return { skippedByKey: {}, going: first };
  const own = first.levels[0]?.flatMap(({ sets }) => sets.flatMap(rowsOf)) ?? [];
  let [roots, walk] = [own, first];
  if (strangersIn(first).length > 0) {
    // Roots that protect each other can lie chunks apart. If even a small chunk leaves them no room, they wait their turn.
    const wider = walkFrom(at(own), ["cascade", "protect"]);
    let all = own;
    for (let heard = 0; await wider.toEnd(); ) {
      const fellows = await rootsAmong(uniqueRows(strangersIn(wider, heard)));
      heard = wider.blockers.length;
      if (fellows.length === 0) break;
      all = all.concat(fellows);
      wider.start(at(fellows));
    }
    if (!wider.isTooLarge) [roots, walk] = [all, wider];
    else if (own.length > 1 && first.size > rules.limit / 4) throw new Rollback("too_many_rows");
  }

  const staying = await sparedRoots(hearing, roots, walk);
  const free = roots.filter(({ id }) => !staying.has(id));
  const going = walk === first && staying.size === 0 ? first : await look(at(free));
  const causes = Map.groupBy(
    own.flatMap(({ id }) => staying.get(id)?.label ?? []),
    String,
  );
  const obstacle = walk.blockers.find(
    ({ foreignKey, row }) => causes.has(foreignKey.label) && (blocksOnPurpose(foreignKey) || !going.has(row)),
  );
  const skippedByKey = Object.fromEntries([...causes].map(([label, { length }]) => [label, length]));
  return { skippedByKey, obstacle, going };
}

/**
 * Of several roots that go together, those that must stay whole, by id, each with the foreign key that protects it.
 * A root stays if a row that stays protects anything below it; then all below it stays, and may protect others.
 */
async function sparedRoots(
  { tx, graph }: Hearing,
  roots: readonly Row[],
  walk: Walk,
): Promise<Map<string, ForeignKey>> {
  const rootIds = new Set(roots.map(({ id }) => id));
  const blockers = walk.blockers.filter(({ foreignKey }) => foreignKey.role === "protect");
  const stays = (foreignKey: ForeignKey, row: Row): boolean => blocksOnPurpose(foreignKey) || !walk.has(row);
  if (!blockers.some(({ foreignKey, row }) => stays(foreignKey, row))) return new Map();
  const lookups = [...Map.groupBy(blockers, ({ foreignKey }) => foreignKey)].map(([foreignKey, some]) => ({
    foreignKey,
    rows: some.map(({ row }) => row),
  }));
  const protections = (await findParents(tx, lookups)).filter(({ parent }) => walk.has(parent));
  const obstacles = protections.filter(({ foreignKey, child }) => stays(foreignKey, child));
  const ends = protections.flatMap(({ child, parent }) => [child, parent]).filter((row) => walk.has(row));
  const cascades = (await traceAncestry(tx, graph, [], ends, { isWithin: (row) => walk.has(row) })).references;

  const [up, down] = [Map.groupBy(cascades, ({ child }) => child.id), Map.groupBy(cascades, ({ parent }) => parent.id)];
  const heldBy = Map.groupBy(protections, ({ child }) => child.id);
  const blocked = new Map<string, ForeignKey>();
  const staying = new Set<string>();

  const keep = (root: string): void => {
    const open = [root];
    for (const id of open) {
      if (staying.has(id)) continue;
      staying.add(id);
      for (const reference of heldBy.get(id) ?? []) obstacles.push(reference);
      // Another root in the cascade answers for itself.
      for (const { child } of down.get(id) ?? []) if (!rootIds.has(child.id)) open.push(child.id);
    }
  };
  const block = ({ foreignKey, parent }: Reference): void => {
    const open = [parent.id];
    for (const id of open) {
      if (blocked.has(id)) continue;
      blocked.set(id, foreignKey);
      if (rootIds.has(id)) keep(id);
      for (const reference of up.get(id) ?? []) open.push(reference.parent.id);
    }
  };
  for (const obstacle of obstacles) block(obstacle);
  return new Map([...blocked].filter(([id]) => rootIds.has(id)));
}
