import { z } from "zod";
import { positiveDuration } from "./duration.ts";
import { clockTime, section, text, timeZone } from "./values.ts";

export const throttle = section({
  replicaLag: z
    .union([z.literal(false), positiveDuration])
    .prefault("10s")
    .describe("Wait while a standby lags by more than this; false turns that off."),
  ignoreReplicas: z.array(text).default([]).describe("Standbys whose lag does not count, by application_name."),
  logicalReplicas: z
    .boolean()
    .default(false)
    .describe("Count logical subscribers and change capture toward replicaLag."),
  rowsPerSecond: z.number().positive().optional().describe("The most rows that one process changes in a second."),
  queries: z.record(text, text).default({}).describe("SQL by name. Work waits while one of them gives true or fails."),
  window: section({ from: clockTime, to: clockTime, timezone: timeZone.default("UTC") })
    .refine(({ from, to }) => from.padStart(5, "0") !== to.padStart(5, "0"), "from and to must differ")
    .optional()
    .describe("The time of day in which to work, such as from 22:00 to 06:00."),
});
