import { deflateRawSync, inflateRawSync } from "node:zlib";
import { z } from "zod";
import { linkedStateSchema } from "../sweep/state.ts";

// A sweep goes over its rows until none is left, or a pass frees none: one of them can protect another.
// Over listed keys, the first pass takes a batch's worth at a time. Later ones take turns: a wide one, in which rows
// that protect each other meet, and one backwards, since rows mostly point at older rows.

export const passesSchema = z.object({
  /** A bit for each key whose row has gone, deflated. A row that takes such a key later is a new one, and stays. */
  closed: z.string(),
  open: z.number(),
  pass: z.number(),
  /** How many keys were open when this pass began. */
  openAtStart: z.number(),
  /** How many of the keys this pass has behind it. */
  passed: z.number(),
  skippedByKey: z.record(z.string(), z.number()),
  /** Passes that freed no row, and left some without a reason. */
  idlePasses: z.number(),
  /** Keys that were closed because their row no longer met the condition. */
  unmatched: z.number().optional(),
});
export type Passes = z.infer<typeof passesSchema>;

const tableSchema = z.object({ oid: z.string(), label: z.string() });
export const listedStateSchema = linkedStateSchema.extend({
  passes: passesSchema,
  /** The keys in hand, and the physical tables that are still to be swept for them. `sweep` is at the first. */
  range: z.object({ end: z.number(), tables: z.array(tableSchema), isSwept: z.boolean() }).optional(),
});
export type ListedState = z.infer<typeof listedStateSchema>;

export type PassCount = Pick<Passes, "pass" | "idlePasses">;

export interface PassResult {
  readonly left: number;
  /** How many of those were left for a reason. */
  readonly skipped: number;
  /** It freed no row, although rows that protect each other could meet in it. */
  readonly isIdle: boolean;
}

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

export const isWide = ({ pass }: PassCount): boolean => pass % 2 === 1;
export const isBackwards = (passes: PassCount): boolean => passes.pass > 0 && !isWide(passes);

/** Whether a further pass could help, and if so counts it. Bulk jobs, policies and their dry runs all ask this. */
export function repeats(count: PassCount, { left, skipped, isIdle }: PassResult): boolean {
  if (left === 0) return false;
  // An update can move a row out of a pass's way, so one that is left without a reason gets further tries.
  if (isIdle && (left <= skipped || ++count.idlePasses >= MOST_IDLE_PASSES)) return false;
  count.pass++;
  return true;
}

export function startPass(passes: Passes): void {
  Object.assign(passes, { openAtStart: passes.open, passed: 0, skippedByKey: {} });
}
