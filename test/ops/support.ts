import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";

export const pathOf = (file: string) => resolve(import.meta.dirname, "../..", file);
export const read = (file: string) => readFileSync(pathOf(file), "utf8");

/** Whether to skip a test that needs `program`. In CI a missing program is a failure. */
export function lacks(program: string): boolean {
  return !process.env.CI && spawnSync(program, ["--version"]).error !== undefined;
}

export function promtool(args: string[], input?: string) {
  const { status, stdout, stderr, error } = spawnSync("promtool", args, { input, encoding: "utf8" });
  return { status, output: error?.message ?? stdout + stderr };
}

/** The first group of every match. */
export function captures(text: string, pattern: RegExp): string[] {
  return [...text.matchAll(pattern)].map((match) => match[1] as string);
}
