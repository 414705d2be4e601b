import { expect, test } from "vitest";
import { createDatabase } from "./database.ts";
import { expectNoOrphans } from "./orphans.ts";

test("the check for orphans finds them behind a composite key between partitioned tables", async () => {
  const db = await createDatabase(`
    CREATE TABLE "Issues" (tenant int, id int, PRIMARY KEY (tenant, id)) PARTITION BY LIST (tenant);
    CREATE TABLE notes (issue int, tenant int, CONSTRAINT owner FOREIGN KEY (tenant, issue) REFERENCES "Issues") PARTITION BY LIST (tenant);
    CREATE TABLE all_issues PARTITION OF "Issues" DEFAULT; CREATE TABLE all_notes PARTITION OF notes DEFAULT;
    INSERT INTO "Issues" VALUES (1, 7), (2, 7); INSERT INTO notes VALUES (7, 1), (7, 2), (NULL, 3)`);
  await expectNoOrphans(db);
  await db.query(`SET LOCAL session_replication_role = replica; DELETE FROM "Issues" WHERE tenant = 1`);
  await expect(expectNoOrphans(db)).rejects.toThrow('[{"key":"notes.owner","orphans":1}]');
});
