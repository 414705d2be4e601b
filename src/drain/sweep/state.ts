import { z } from "zod";
import { cursorSchema, startCursor } from "../../rows/finder.ts";
import { keyValuesSchema } from "../../rows/row.ts";
import { paceSchema } from "../batch/pace.ts";
import { descentStateSchema } from "../descent/state.ts";

export const sweepStateSchema = z.object({
  version: z.string().optional(),
  cursor: cursorSchema,
  pace: paceSchema.optional(),
  /** The row that is being drained on its own. */
  single: z.object({ values: keyValuesSchema, descent: descentStateSchema }).optional(),
  /** Rows that were locked when their turn came. They are drained last. */
  postponed: z.array(keyValuesSchema),
});
export type SweepState = z.infer<typeof sweepStateSchema>;

export function startSweep(): SweepState {
  return { cursor: startCursor(), postponed: [] };
}
