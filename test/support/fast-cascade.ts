import { test } from "vitest";
import type { DrainOptions } from "../../src/index.ts";
import { createDatabase, type TestDatabase } from "./database.ts";
import { expectNoOrphans } from "./orphans.ts";
import { below, DELETE_PROJECT, drainAll, expectLikeSql, PROJECTS } from "./twin.ts";

export const FAST = { fastCascade: true };
export const tree = (issues: number, notes: number) =>
  PROJECTS + below("projects", "issues", issues) + below("issues", "notes", notes) + below("notes", "awards", 1);
const SHAPES = [
  ["one batch", 2, 1],
  ["light rows", 20, 2],
  ["heavy rows", 2, 25],
] as const;

/** One test for each shape of the tree, to which `more` is added. Each ends with a check of every foreign key. */
export function inEachShape(
  name: string,
  more: string,
  check: (db: TestDatabase, doomedNotes: number) => Promise<unknown>,
) {
  test.for(SHAPES)(`${name} (%s)`, async ([, issues, notes]) => {
    const db = await createDatabase(tree(issues, notes) + more);
    await check(db, issues * notes);
    await expectNoOrphans(db);
  });
}

export const likeSql = (db: TestDatabase, options?: DrainOptions) =>
  expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, { ...FAST, ...options }));
