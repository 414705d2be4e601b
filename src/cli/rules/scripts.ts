import { readFileSync } from "node:fs";

export const ORMS = ["django", "rails"] as const;

function read(file: string): string {
  return readFileSync(new URL(`../../../orm/${file}`, import.meta.url), "utf8");
}

export function ormScript(orm: (typeof ORMS)[number]): string {
  if (orm === "rails") return read("rails_rules.rb");
  // Django's shell turns interactive if the pipe is still empty when it starts. There a blank line would end a function.
  return `import sys; sys.ps1 = sys.ps2 = ""\nexec(r'''${read("django_rules.py")}''', {})\n`;
}
