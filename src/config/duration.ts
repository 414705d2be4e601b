import ms from "ms";
import { z } from "zod";
import { usageError } from "../errors.ts";

const EXAMPLES = 'Write a number and a unit, such as "30s", "15 minutes" or "7 days"';
/** Subtracted from today, a much longer time would leave the calendar. */
const LONGEST = ms("1000 years");

/** Text such as `7 days`, parsed to milliseconds. */
export const duration = z
  .string({ error: `A duration needs a unit. ${EXAMPLES}` })
  .transform((text, context): number => {
    const compact = text.trim().replace(/\s+/g, " ");
    const milliseconds: number | undefined = compact ? ms(compact as ms.StringValue) : undefined;
    const problem = complaint(compact, milliseconds);
    if (problem) context.addIssue({ code: "custom", message: `"${text}" ${problem}` });
    return milliseconds ?? 0;
  });

export const positiveDuration = duration.refine((milliseconds) => milliseconds > 0, "Must be longer than zero");

/** `source` names the option in the error. */
export function parseDuration(text: unknown, source: string): number {
  const parsed = duration.safeParse(text);
  if (parsed.success) return parsed.data;
  throw usageError("invalid_duration", `${source}: ${parsed.error.issues[0]?.message}`);
}

/** For a flag that nobody would set to months, so that `9m` is clear. */
export function parseShortDuration(text: string | undefined, source: string): number | undefined {
  return text === undefined ? undefined : parseDuration(text.replace(/(?<=^[\d.]+ ?)m$/, "min"), source);
}

function complaint(text: string, milliseconds: number | undefined): string | undefined {
  if (/^[\d.]+$/.test(text)) return `has no unit. ${EXAMPLES}`;
  if (/\d ?m$/i.test(text)) return 'could mean minutes or months. Write "minutes", or give the time in days';
  if (/\d ?(mo|mons?|months?)$/i.test(text)) return "has no fixed length. Give the time in days";
  if (/^[1-9]\d{0,2}\.\d{3}(?!\d)/.test(text))
    return "could hold a decimal point or a thousands separator. Leave it out";
  if (milliseconds === undefined || milliseconds < 0) return `is not a duration. ${EXAMPLES}`;
  if (milliseconds > LONGEST) return 'is longer than 1000 years. For "never", leave the policy or setting out';
  return undefined;
}
