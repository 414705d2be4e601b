import type { ForeignKey } from "../../catalog/types.ts";
import { condition, join, raw, type Sql, sql } from "../../db/sql.ts";
import { refusal } from "../../errors.ts";
import { protection } from "../../preflight/blocking.ts";
import { type Position, takeChunk } from "../../rows/chunks.ts";
import type { Target } from "../../rows/cursor.ts";
import { describeRow } from "../../rows/row.ts";
import { Scanner } from "../../rows/scanner.ts";
import { narrowed, type PhysicalSelection, selectKey } from "../../rows/select.ts";
import { attempt } from "../attempt.ts";
import type { Rollback } from "../batch/rollback.ts";
import { decide, MOST_TRIES } from "../decide.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import type { Stop } from "./sweep.ts";

/** The references by which a row of this table keeps itself from the link's `detach`, each with the condition that it does. */
function keepers(slice: Slice, link: ForeignKey, { source, physical }: PhysicalSelection): [ForeignKey, Sql][] {
  if (link.origin === "protect") return [[link, raw("true")]];
  const own = source.alias ?? source.table.alias;
  return slice.schema.graph
    .foreignKeysFrom(physical)
    .filter(({ unblankable }) => unblankable?.by === link.id)
    .map((keeper) => {
      const [isHeld, alias] = [condition(keeper.unblankable?.where), keeper.child.alias ?? own];
      // The hold may be on a table above or below the link's, and so have another name for the row.
      return [keeper, alias === own ? isHeld : sql`(SELECT ${isHeld} FROM (SELECT ${raw(own)}.*) ${raw(alias)})`];
    });
}

async function requireNoneKept(
  slice: Slice,
  rows: PhysicalSelection,
  kept: [ForeignKey, Sql][],
  stop: Stop,
): Promise<void> {
  for (const [keeper, isHeld] of kept) {
    const name = await slice.engine.db.read((tx) => selectKey(tx, narrowed(rows, isHeld)));
    if (!name) continue;
    const [row, { unblankable }] = [describeRow(rows.physical, name.values), keeper];
    if (unblankable) throw stop(protection({ ...keeper, origin: "hold", where: unblankable.where }, row));
    throw stop(protection(keeper, `a row that has gone already, at which ${row} still points`));
  }
}

/** Does what a link's `detach` asks for to the target's rows, whose parent has gone. Moves `position` on in place. */
export function detachRows(
  slice: Slice,
  foreignKey: ForeignKey,
  target: Target,
  position: Position,
  stop?: Stop,
): Stepper {
  const scanner = new Scanner(slice.engine.db, [target]);
  const kept = keepers(slice, foreignKey, target.rows);
  const unheld = (rows: PhysicalSelection): PhysicalSelection => ({
    ...rows,
    where: join([rows.where, ...kept.map(([, isHeld]) => sql`${isHeld} IS NOT TRUE`)], " AND "),
  });
  return {
    async step(): Promise<boolean> {
      const outcome = await takeChunk<Target, Rollback>(scanner, position, {
        rows: slice.chunkRows,
        connections: 1,
        async take(chunk, care) {
          const moveOn = (): undefined => {
            position.cursor = chunk.after();
          };
          if (stop) for (const { rows } of chunk.parts) await requireNoneKept(slice, rows, kept, stop);
          if (foreignKey.origin === "protect") return attempt(slice, { changes: [] }, care, undefined, moveOn);
          const changes = chunk.parts.map(({ rows }) => ({ rows: unheld(rows), action: foreignKey }));
          const conditionReads = await slice.engine.readsOf(
            slice.schema,
            target.rows.source,
            unheld(target.rows).where,
          );
          return attempt(slice, { changes, conditionReads }, care, undefined, moveOn);
        },
      });
      if (typeof outcome === "string") return outcome === "end";

      // These rows have nothing below them to enter, and get no second pass.
      const { rollback, pace, isAlone } = outcome;
      const decision = decide(rollback, {
        at: isAlone ? "emptied parent" : "swept chunk",
        pace,
        idlePasses: MOST_TRIES,
      });
      if (decision === "shrink") outcome.shrink();
      else if (decision === "retry") position.pace = rollback.remedied(pace);
      else if (decision === "wait") await slice.waitForLock();
      else throw refusal(`detach ${foreignKey.label}`, [rollback.explain(slice.schema.graph, target.rows.physical)]);
      return false;
    },
  };
}
