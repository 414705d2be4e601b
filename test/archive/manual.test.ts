import { expect, test } from "vitest";
import { drain } from "../../src/index.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import { followBlocks, readPage } from "../support/manual.ts";
import { ARCHIVED, contents, drained, SCHEMA } from "./support.ts";

const CONFIG = "```json\n{}\n```\n";

/** A section of the page, after a configuration file. */
function section(heading: string) {
  const sections = readPage("docs/guides/undo.md").split(/^#+ /m);
  return CONFIG + sections.find((text) => text.startsWith(heading));
}

test("one tenant comes back from a backup", async () => {
  const backup = await createDatabase(SCHEMA);
  const db = await createMigratedDatabase(SCHEMA);
  const later = "INSERT INTO issues VALUES (99, 2, 'since the backup')";
  await db.query(later);
  const before = await contents(db);
  await drain(db.pool, { table: "projects", key: 1 });
  await followBlocks(section("Get one tenant back"), { db, env: { BACKUP_URL: backup.url } });
  expect(await contents(db)).toEqual(before);
});

test("a price in cents comes back in today's unit", async () => {
  const { db } = await drained(
    "CREATE TABLE orders (project_id int REFERENCES projects ON DELETE CASCADE, price int); INSERT INTO orders VALUES (1, 1999);",
  );
  await followBlocks(section("A column has changed"), { db });
  expect(await db.query("SELECT price FROM orders")).toEqual([{ price: "19.99" }]);
});

test("archives are listed, erased from and dropped", async () => {
  const db = await createMigratedDatabase(`${SCHEMA}
    CREATE TABLE stars (user_id int REFERENCES users ON DELETE CASCADE, project_id int REFERENCES projects ON DELETE CASCADE);
    INSERT INTO users VALUES (7); INSERT INTO stars VALUES (7, 1), (1, 1)`);
  await drain(db.pool, { table: "projects", key: 1 }, ARCHIVED);
  expect(await followBlocks(section("Keeping and erasing"), { db })).toContain("Erased 1 row of public.users 7");
  expect(await db.count("pgdrain.archive_rows")).toBe(0);
});
