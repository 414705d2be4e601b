import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";
import { below, DELETE_PROJECT, drainAll, expectLikeSql, PROJECTS, pointer } from "../support/twin.ts";

// Each issue costs the server's cascade twenty lookups, so a thousand are too many for a short transaction.
const KEYS = Array.from({ length: 20 }, (_, i) => below("issues", `unused_${i}`, 0)).join("");

/** Drains project 1, and gives the most issues that went in one batch with a row of `table`. */
async function issuesGoingWith(table: string, schema: string, batchSize: number) {
  const db = await createDatabase(schema + KEYS);
  const issues: number[] = [];
  const afterCommit = ({ deletedByTable }) => {
    if (deletedByTable[`public.${table}`]) issues.push(deletedByTable["public.issues"] ?? 0);
  };
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, { batchSize, observer: { afterCommit } }), batchSize);
  expect(issues).not.toEqual([]);
  return Math.max(...issues);
}

test("an emptied row in a ring leaves an ancestor's other children to that one's pass", async () => {
  // Epics 1 and 2 each hang on the other's first issue.
  const ring = pointer("epics", "issue_id", "issues", "CASCADE", "CASE id WHEN 1 THEN 1001 WHEN 2 THEN 1 END");
  const schema = PROJECTS + below("projects", "epics", 2) + below("epics", "issues", 1000) + ring;
  expect(await issuesGoingWith("epics", schema, 1500)).toBe(2);
});

test("rows that a first pass has moved out of its own way get another", async () => {
  // The first chunk updates every other issue, which so leaves the ctid that was listed for it.
  const moves = pointer("issues", "moved_to_id", "issues", "SET NULL", "CASE WHEN id BETWEEN 2 AND 3000 THEN 1 END");
  const schema = `${PROJECTS} ${below("projects", "issues", 3000)} ${below("projects", "events", 2000)} ${moves}
    CLUSTER issues USING issues_pkey;`;
  expect(await issuesGoingWith("projects", schema, 4000)).toBe(0);
});
