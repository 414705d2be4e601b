import type { ConfigInput, Link } from "../config/schema.ts";

/** The lists that a plan adds to, in the order in which it prints them. */
export const SUGGESTED_SETTINGS = ["follow", "detach", "links", "allowTriggers"] as const;
export type SuggestedSetting = (typeof SUGGESTED_SETTINGS)[number];

export interface Addition {
  readonly setting: SuggestedSetting;
  readonly entry: string | string[] | Link;
}

/** One entry to add to the configuration, and what it would do. */
export interface Suggestion extends Addition {
  readonly reason: string;
  /** All the rows that it would delete, with those below them. Absent if they were not read. */
  readonly rows?: number;
}

export function withEntries<Settings extends Pick<ConfigInput, SuggestedSetting>>(
  settings: Settings,
  additions: readonly Addition[],
): Settings {
  const lists = [...Map.groupBy(additions, ({ setting }) => setting)].map(([setting, added]) => [
    setting,
    [...(settings[setting] ?? []), ...added.map(({ entry }) => entry)],
  ]);
  return { ...settings, ...Object.fromEntries(lists) };
}
