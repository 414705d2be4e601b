import type { Parent } from "./parents.ts";

export { loadSchema as loadBoundSchema } from "./load.ts";

export function parentsOver({ parents }: { parents: readonly Parent[] }): [string, Parent["settings"]][] {
  return parents.map(({ name, settings }) => [name, settings]);
}
