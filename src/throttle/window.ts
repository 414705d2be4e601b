import type { Config } from "../config/schema.ts";

const MINUTES_A_DAY = 24 * 60;

/** Milliseconds until a daily window opens; 0 while it is open. */
export function untilWindow({ from, to, timezone }: NonNullable<Config["throttle"]["window"]>, now: Date): number {
  const minutes = (time: string): number => time.split(":").reduce((sum, part) => sum * 60 + Number(part), 0);
  const clock = now.toLocaleTimeString("en-GB", { timeZone: timezone, timeStyle: "short" });
  const sinceOpening = (time: string): number => (minutes(time) - minutes(from) + MINUTES_A_DAY) % MINUTES_A_DAY;
  if (sinceOpening(clock) < sinceOpening(to)) return 0;
  return (MINUTES_A_DAY - sinceOpening(clock)) * 60_000 - (now.getTime() % 60_000);
}
