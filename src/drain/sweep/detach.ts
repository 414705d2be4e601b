import type { ForeignKey } from "../../catalog/types.ts";
import { refusal } from "../../errors.ts";
import { type Position, takeChunk } from "../../rows/chunks.ts";
import type { Target } from "../../rows/cursor.ts";
import { Scanner } from "../../rows/scanner.ts";
import { attempt } from "../attempt.ts";
import type { Rollback } from "../batch/rollback.ts";
import { decide } from "../decide.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";

/** Does what a link's `detach` asks for to the target's rows, whose parent has gone. Moves `position` on in place. */
export function detachRows(slice: Slice, foreignKey: ForeignKey, target: Target, position: Position): Stepper {
  const scanner = new Scanner(slice.engine.db, [target]);
  return {
    async step(): Promise<boolean> {
      const outcome = await takeChunk<Target, Rollback>(scanner, position, {
        rows: slice.chunkRows,
        connections: 1,
        async take(chunk, care) {
          const changes = chunk.parts.map(({ rows }) => ({ rows, action: foreignKey }));
          const conditionReads = await slice.engine.readsOf(slice.schema, target.rows.source, target.rows.where);
          return attempt(slice, { changes, conditionReads }, care, undefined, () => {
            position.cursor = chunk.after();
          });
        },
      });
      if (typeof outcome === "string") return outcome === "end";

      // These rows have nothing below them to enter, and get no second pass.
      const { rollback, pace, isAlone } = outcome;
      const decision = decide(rollback, { at: isAlone ? "emptied row" : "chunk", pace });
      if (decision === "shrink") outcome.shrink();
      else if (decision === "retry") position.pace = rollback.remedied(pace);
      else if (rollback.isLockConflict) await slice.waitForLock();
      else throw refusal(`detach ${foreignKey.label}`, [rollback.explain(slice.schema.graph, target.rows.physical)]);
      return false;
    },
  };
}
