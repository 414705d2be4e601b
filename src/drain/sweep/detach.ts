import type { ForeignKey } from "../../catalog/types.ts";
import { refusal } from "../../errors.ts";
import { type Position, takeChunk } from "../../rows/chunks.ts";
import { Scanner, type Target } from "../../rows/scanner.ts";
import { attempt } from "../attempt.ts";
import type { Rollback } from "../batch/rollback.ts";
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
        take(chunk, care) {
          const changes = chunk.parts.map(({ rows }) => ({ rows, action: foreignKey }));
          const apply = (part: Position): undefined => void Object.assign(part, { cursor: chunk.after() });
          return attempt(slice, { changes }, care, undefined, { part: position, apply });
        },
      });
      if (typeof outcome === "string") return outcome === "end";
      if (!outcome.rollback.isContention)
        throw refusal(`detach ${foreignKey.label}`, [
          outcome.rollback.explain(slice.schema.graph, target.rows.physical),
        ]);
      await slice.waitForLock();
      return false;
    },
  };
}
