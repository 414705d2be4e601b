import { z } from "zod";
import { preflightStateSchema } from "../../preflight/state.ts";
import { positionSchema } from "../../rows/chunks.ts";
import { paceSchema } from "../../rows/pace.ts";
import { rowKeySchema } from "../../rows/row.ts";

/** A heavy row that is being emptied. The numbers are readings of the descent's `commits`. */
const frameSchema = z.object({
  name: rowKeySchema,
  /** The id of the foreign key by which it cascades from the row before it, if it does. */
  via: z.string().optional(),
  /** Where the pass over the rows that point at it stands. Absent when the next thing to try is deleting it. */
  pass: positionSchema.optional(),
  pushedAt: z.number(),
  passStartedAt: z.number().optional(),
  shortcutAt: z.number().optional(),
  /** Passes in a row that brought the row no nearer to its end. For a root that stays, that is every pass. */
  idlePasses: z.number(),
});
export type Frame = z.infer<typeof frameSchema>;

export const descentStateSchema = z.object({
  /** The schema version that the preflight holds for. */
  version: z.string().optional(),
  /** Present while the preflight runs. */
  preflight: preflightStateSchema.optional(),
  /** Why the server rejected a root that fitted in one batch. */
  rejection: z.string().optional(),
  /** The tables in which the preflight found rows that go only by cascade, and those in which all rows are to wait. */
  guarded: z.array(z.string()).optional(),
  cascadeOnly: z.array(z.string()).optional(),
  /** The chain: the root first. Empty until the preflight has passed. */
  chain: z.array(frameSchema),
  /** For the next try at the row in hand, where the last one has called for a remedy. */
  pace: paceSchema.optional(),
  /** Lock conflicts since the last commit, or since they last led to another way. */
  conflicts: z.number().optional(),
  /** Batches that have removed or detached a row. */
  commits: z.number(),
  /** Rows that were emptied in this pass over the root, and left to an ancestor's DELETE. */
  waiting: z.array(rowKeySchema),
  /** This pass over the root went past a locked row. */
  isContended: z.boolean(),
  /** So did the pass before it. */
  wasContended: z.boolean().optional(),
  /** Rows that lost descendants and were not deleted in their turn. Any that outlives the root is partial. */
  emptied: z.array(rowKeySchema),
  /** Row versions whose DELETE has been rehearsed, the latest first. */
  released: z.array(z.string()).optional(),
});
export type DescentState = z.infer<typeof descentStateSchema>;

export function startDescent(): DescentState {
  return { chain: [], commits: 0, waiting: [], isContended: false, emptied: [] };
}
