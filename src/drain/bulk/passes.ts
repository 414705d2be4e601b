import { deflateRawSync, inflateRawSync } from "node:zlib";
import { z } from "zod";
import { total } from "../counts.ts";

// A job goes over its keys until none is open, or a pass frees none: one listed row can protect another.
// The first pass takes a batch's worth at a time. Later ones take turns: a wide one, in which rows that protect each
// other meet, and one backwards, since rows mostly point at older rows.

export const passesSchema = z.object({
  /** A bit for each key whose row has gone, deflated. A row that takes such a key later is a new one, and stays. */
  closed: z.string(),
  open: z.number(),
  pass: z.number(),
  /** How many keys were open when this pass began. */
  openAtStart: z.number(),
  /** How many of the job's keys this pass has behind it. */
  passed: z.number(),
  skippedByKey: z.record(z.string(), z.number()),
  /** Passes that freed no row, and left some without a reason. */
  idlePasses: z.number(),
  /** Keys that were closed because their row no longer met the condition. */
  unmatched: z.number().optional(),
});
export type Passes = z.infer<typeof passesSchema>;

const MOST_IDLE_PASSES = 3;

const pack = (bits: Buffer): string => deflateRawSync(bits, { level: 1 }).toString("base64");
const unpack = (closed: string): Buffer => inflateRawSync(Buffer.from(closed, "base64"));
const isSet = (bits: Buffer, position: number): boolean =>
  ((bits[position >> 3] as number) & (1 << (position & 7))) > 0;

export function startPasses(keys: number): Passes {
  const closed = pack(Buffer.alloc(Math.ceil(keys / 8)));
  return { closed, open: keys, pass: 0, openAtStart: keys, passed: 0, skippedByKey: {}, idlePasses: 0 };
}

/** Tells the positions that are open as things stand now. */
export function openKeys({ closed }: Passes): (position: number) => boolean {
  const bits = unpack(closed);
  return (position) => !isSet(bits, position);
}

export function closeKeys(passes: Passes, positions: readonly number[]): void {
  if (positions.length === 0) return;
  const bits = unpack(passes.closed);
  for (const position of positions) {
    if (!isSet(bits, position)) passes.open--;
    bits[position >> 3] = (bits[position >> 3] as number) | (1 << (position & 7));
  }
  passes.closed = pack(bits);
}

export const isWide = ({ pass }: Passes): boolean => pass % 2 === 1;
export const isBackwards = (passes: Passes): boolean => passes.pass > 0 && !isWide(passes);

/** Starts the next pass. If none could help, it gives the rows that stay instead, by cause. */
export function endPass(passes: Passes): Record<string, number> | undefined {
  const { open, openAtStart, pass, skippedByKey } = passes;
  if (open === 0) return {};
  if (isWide(passes) && open === openAtStart) {
    // An update can move a row out of a pass's way.
    const unexplained = open - total(skippedByKey);
    if (unexplained <= 0) return skippedByKey;
    if (++passes.idlePasses >= MOST_IDLE_PASSES) return { ...skippedByKey, rows_left: unexplained };
  }
  Object.assign(passes, { pass: pass + 1, openAtStart: open, passed: 0, skippedByKey: {} });
  return undefined;
}
