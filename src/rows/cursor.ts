import { z } from "zod";
import type { PhysicalSelection } from "./select.ts";

/** How far a scanner has come. */
export const cursorSchema = z.object({
  /** The target in hand, with its table's file. With one that is unknown, the scanner starts from the first. */
  target: z.string().optional(),
  /** Every row at or before this ctid has been offered. */
  after: z.string().regex(/^\(\d+,\d+\)$/),
  rowsPassed: z.number(),
  /** Blocks scanned in vain since the index was last read. */
  blocksWasted: z.number(),
  /** Matching rows a block in the last chunk; 0 if that was too short to tell. */
  density: z.number(),
  /** How often a read of the index, or of a range of blocks, has timed out. Each time cuts the next to an eighth. */
  indexTimeouts: z.number(),
  scanTimeouts: z.number(),
});
export type Cursor = z.infer<typeof cursorSchema>;

export function startCursor(target?: string): Cursor {
  return { target, after: "(0,0)", rowsPassed: 0, blocksWasted: 0, density: 0, indexTimeouts: 0, scanTimeouts: 0 };
}

/** Rows of one physical table to go through. */
export interface Target {
  /** The same for targets that are alike, such as the partitions of one table. */
  readonly name: string;
  readonly rows: PhysicalSelection;
  /** An index serves the selection's condition. */
  readonly hasIndex: boolean;
  /** Lists all rows by key, for work that has no second pass to catch a row that an update has moved since it was listed. */
  readonly byKey?: boolean;
  /** A dense range of blocks may be offered without reading it first. */
  readonly allowsRanges?: boolean;
  /** The most rows to offer at first, if nothing is known yet of what they cost. */
  readonly firstRows?: number;
}
