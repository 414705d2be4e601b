import { z } from "zod";
import { digest } from "../config/digest.ts";
import { failure } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";

/** What every saved state holds of the time since a row last changed. */
export const headwaySchema = z.object({
  idleMs: z.number().optional(),
  /** How often each of the latest batches has been rolled back for one reason, by a digest of both. */
  rollbacks: z.record(z.string(), z.number()).optional(),
});
export type Headway = z.infer<typeof headwaySchema>;

const MOST_REMEMBERED = 32;
/** Far more than any row in the table of decisions takes. Slow batches get fewer, so as to end within a minute. */
const MOST_REPEATS = { quick: 20, slow: 5, slowAfterMs: 40_000 };

/** For a rollback that no other session has caused. Throws once the same one has come too often. */
export function noteRollback(headway: Headway, batch: unknown, cause: string): void {
  const id = digest([batch, cause]);
  const { [id]: before = 0, ...others } = headway.rollbacks ?? {};
  const times = before + 1;
  headway.rollbacks = Object.fromEntries([...Object.entries(others).slice(-MOST_REMEMBERED), [id, times]]);

  const isSlow = (headway.idleMs ?? 0) > MOST_REPEATS.slowAfterMs;
  if (times < (isSlow ? MOST_REPEATS.slow : MOST_REPEATS.quick)) return;
  headway.rollbacks = undefined;
  throw failure(finding("no_headway", { times, cause }));
}
