import { CronExpressionParser } from "cron-parser";
import { z } from "zod";
import { suggestion } from "../errors.ts";

/** An object that rejects unknown keys, and suggests the nearest known one. */
export function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const known = Object.keys(shape);
  const describe = (key: string): string =>
    `Unknown key "${key}".${suggestion(key, known) || ` The keys here are ${known.join(", ")}.`}`;
  return z.strictObject(shape, {
    error: (issue) => (issue.code === "unrecognized_keys" ? issue.keys.map(describe).join(" ") : undefined),
  });
}

export function callback<Callback>(): z.ZodCustom<Callback, Callback> {
  return z.custom<Callback>((value) => typeof value === "function", "Must be a function, in a .ts or .mjs file");
}

function succeeds(attempt: () => unknown): boolean {
  try {
    attempt();
    return true;
  } catch {
    return false;
  }
}

export const text = z
  .string()
  .trim()
  .min(1, "Must not be empty")
  .refine((value) => !value.includes("\0"), "Must not hold a NUL character");
export const count = z.int().positive();
export const columns = z.union([text, z.array(text).min(1)]);
export const clockTime = z.string().regex(/^([01]?\d|2[0-3]):[0-5]\d$/, 'Write a time of day such as "22:00"');

// PostgreSQL and JavaScript read offsets such as +02:00, and abbreviations such as BST, in different ways.
export const timeZone = text.refine(
  (zone) => /^(UTC$|GMT$|[a-z]+\/)/i.test(zone) && succeeds(() => new Intl.DateTimeFormat("en", { timeZone: zone })),
  'Not a time zone. Write "UTC" or a full name such as "Europe/Berlin", and no abbreviation',
);

export const cron = text.refine(
  (line) => line.split(/\s+/).length === 5 && succeeds(() => CronExpressionParser.parse(line).next()),
  'Not a cron line. Write five fields for a date that exists, such as "0 3 * * *" for 03:00 every day',
);

export const link = {
  from: columns.describe("The referring column, as table.column; an array for a composite key."),
  to: columns.describe("The column that it refers to."),
  where: text.optional().describe("SQL that picks the referring rows, such as owner_type = 'Issue'."),
};

/** By column, the SQL for its new value. */
export const assignments = z
  .record(text, z.string({ error: 'Write SQL in a string, such as "NULL", "0" or "\'deleted\'"' }).pipe(text))
  .refine((set) => Object.keys(set).length > 0, 'Name a column and its new value, such as { "name": "NULL" }');
