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

const valuesSchema = z.array(z.string().nullable());
const sweptSchema = z.object({
  link: z.string(),
  leafOid: z.string(),
  isSwept: z.boolean(),
  sweep: sweepStateSchema,
  /** The parents are still there, as tombstones. */
  isBlanked: z.boolean().optional(),
});

/** A link that is still to be swept for roots that have gone. */
export const leftoverSchema = z.union([
  /** `parents`: what each held in the link's target columns. */
  sweptSchema.extend({ parents: z.array(valuesSchema) }),
  // As 0.1 saved it.
  sweptSchema.extend({ values: valuesSchema }).transform(({ values, ...rest }) => ({ ...rest, parents: [values] })),
]);
export type Leftover = z.infer<typeof leftoverSchema>;

export const linkedStateSchema = z.object({ sweep: sweepStateSchema, leftovers: z.array(leftoverSchema).default([]) });
export type LinkedState = z.infer<typeof linkedStateSchema>;
