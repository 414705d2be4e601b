import type { Graph } from "../../catalog/graph.ts";
import { blocksOnPurpose } from "../../catalog/protect.ts";
import type { ForeignKey } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { protectionBy } from "../../preflight/blocking.ts";
import { waitingTables } from "../../preflight/guards.ts";
import { goes } from "../../rows/level-query.ts";
import { atRows, byTable } from "../../rows/row.ts";
import { inTable } from "../../rows/select.ts";
import { Walk } from "../../rows/walk.ts";
import type { AncestorPath } from "../batch/anchor.ts";
import type { OpenBatch } from "../batch/capture.ts";
import { Rollback } from "../batch/rollback.ts";
import type { Executed } from "../batch/types.ts";
import { stepsOf, tooHeavy } from "../count.ts";
import { SetPlan } from "./set-plan.ts";
import { deleteLockedRows } from "./way-up.ts";

/** Goes down level by level, locking what it finds, and then deletes on the way up. */
export async function bySets(tx: Connection, graph: Graph, batch: OpenBatch, path?: AncestorPath): Promise<Executed> {
  const plan = new SetPlan(graph, batch);
  const repeats = ({ role }: ForeignKey): boolean => role === "cascade" || (!!path && role === "protect");
  const walk = new Walk(tx, graph, { limit: batch.limits.rows, repeats, manner: (step) => plan.manner(step) });

  // A row that blocks and is doomed too joins the batch, and the walk goes on from it.
  for (let steps = stepsOf(batch.changes), heard = 0; steps.length > 0; ) {
    plan.actAs(tx, "replica");
    if (!(await walk.start(steps).toEnd())) throw await tooHeavy(tx, graph, walk);
    const { blockers } = walk;
    const held = blockers.find(({ foreignKey }) => blocksOnPurpose(foreignKey));
    if (held) throw new Rollback("protected", { finding: await protectionBy(tx, held) });
    const strangers = blockers.slice(heard).filter(({ row }) => !walk.has(row));
    heard = blockers.length;
    // A sweep has had no preflight, so it takes a closer look at whatever the server might refuse.
    if (!path && (walk.dependsOnOrder || strangers.some(({ foreignKey }) => foreignKey.role === "protect")))
      throw new Rollback("wrong_order");
    if (!path || strangers.length === 0) break;
    // Triggers are rehearsed on the way, and must fire.
    plan.actAs(tx, "origin");
    // A row that waits for a cascade cannot go first, so it is updated like one that stays.
    const waiting = waitingTables(graph, batch.guarded);
    const others = strangers.filter(({ foreignKey, row }) => foreignKey.role === "protect" || !waiting.has(row.table));
    const adopted = byTable(await path.adopt(tx, others));
    steps = [...adopted].map(([physical, rows]) => ({ rows: inTable(physical, atRows(rows)) }));
  }
  if (path && !path.takesRoot && path.roots.some((root) => walk.has(root))) throw new Rollback("needs_parent");

  await path?.requireNoneProtects(tx, walk.sets);

  await batch.capture?.copy(tx, walk, (step) => plan.manner(step).action === "DELETE");
  const executed = await deleteLockedRows(tx, plan, walk);
  for (const { rows, count } of walk.found.filter(goes)) {
    const table = rows.physical ?? rows.source.table;
    executed.walked.set(table, (executed.walked.get(table) ?? 0) + count);
  }
  await batch.capture?.review(tx);
  return executed;
}
