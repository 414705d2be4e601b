import { z } from "zod";
import type { FindingCode } from "../findings/catalogue.ts";
import { censusStateSchema } from "./census.ts";
import { guardsSchema } from "./guards.ts";

const findingSchema = z.object({
  // A newer version may have saved a code that this one does not know.
  code: z.string() as z.ZodType<FindingCode>,
  severity: z.enum(["error", "warning"]),
  problem: z.string(),
  remedy: z.string(),
  key: z.string().optional(),
});

export const preflightStateSchema = z.object({
  findings: z.array(findingSchema),
  census: censusStateSchema,
  guards: guardsSchema.prefault({}),
  /** The census is on its second round: can the rows that go only by cascade wait for their parents' batches? */
  isWeighing: z.boolean().default(false),
});
export type PreflightState = z.infer<typeof preflightStateSchema>;

export function startPreflight(): PreflightState {
  return preflightStateSchema.parse({ findings: [], census: {} });
}
