import { usageError } from "../errors.ts";

/** Stands in `extends` for a path that the command has read. */
export class OpenedFile {
  readonly path: string;
  readonly content: unknown;

  constructor(path: string, content: unknown) {
    this.path = path;
    this.content = content;
  }
}

type Entries = readonly (string | object)[];

/** All that `entries` lead to, the strongest first: a later entry wins over an earlier one, and each over what it extends. */
export function extendedRules<Rules extends { extends: Entries }>(
  entries: Entries,
  owner: string,
  check: (content: unknown, source: string) => Rules,
  above: Entries = [],
): (Rules & { source: string })[] {
  const branches = entries.map((entry, i) => {
    if (typeof entry === "string") {
      const remedy = `Pass its content: import rules from "${entry}" with { type: "json" }, and then extends: [rules].`;
      throw usageError("invalid_config", `Cannot use ${owner}: extends: only the command reads files. ${remedy}`);
    }
    if (above.includes(entry))
      throw usageError("invalid_config", `Cannot use ${owner}: extends is circular. Remove one entry.`);
    const isFile = entry instanceof OpenedFile;
    const source = isFile ? entry.path : `extends[${i}] of ${owner}`;
    const rules = check(isFile ? entry.content : entry, source);
    return [{ ...rules, source }, ...extendedRules(rules.extends, source, check, [...above, entry])];
  });
  // A file that two others extend is weaker than both.
  const all = branches.toReversed().flat();
  return all.filter((rules) => rules === all.findLast(({ source }) => source === rules.source));
}
