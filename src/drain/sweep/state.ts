import { z } from "zod";
import { positionSchema } from "../../rows/chunks.ts";
import { startCursor } from "../../rows/cursor.ts";
import { keyValuesSchema } from "../../rows/row.ts";
import { descentStateSchema } from "../descent/state.ts";

export const sweepStateSchema = positionSchema.extend({
  /** The row that is being drained on its own. */
  single: z.object({ values: keyValuesSchema, descent: descentStateSchema }).optional(),
  /** Rows that were locked when their turn came. They are drained last. */
  postponed: z.array(keyValuesSchema),
  /** What the preflight of such a row has found to go only by cascade. */
  guarded: z.array(z.string()).optional(),
});
export type SweepState = z.infer<typeof sweepStateSchema>;

export function startSweep(): SweepState {
  return { cursor: startCursor(), postponed: [] };
}
