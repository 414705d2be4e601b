import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";
import { below, DELETE_PROJECT, drainAll, expectRefusal, PROJECTS, pointer } from "../support/twin.ts";

/** Three levels below the project, with the same rows in each. */
const branch = (name: string) =>
  below("projects", `${name}1s`, 8) + below(`${name}1s`, `${name}2s`, 1) + below(`${name}2s`, `${name}3s`, 1);

// Whether a doomed row still protects another depends on which the server's cascade reaches first, so ask the server.
const DEPTHS = [1, 2, 3].flatMap((holder) => [1, 2].map((held) => ({ holder, held })));
const ACTIONS = ["RESTRICT", "NO ACTION", "NO ACTION DEFERRABLE INITIALLY DEFERRED", "SET NULL"];

test.for(ACTIONS.flatMap((action) => [true, false].map((isOlder) => ({ action, isOlder }))))(
  "doomed rows that hold a key with $action, at each depth (their branch is older: $isOlder)",
  async ({ action, isOlder }) => {
    const branches = isOlder ? branch("a") + branch("b") : branch("b") + branch("a");
    const schemas = DEPTHS.map(
      ({
        holder,
        held,
      }) => `CREATE SCHEMA s${holder}${held}; SET search_path = s${holder}${held}; ${PROJECTS} ${branches}
        ${pointer(`a${holder}s`, "held", `b${held}s`, action, "id")} ALTER TABLE a${holder}s ALTER held SET NOT NULL;`,
    );
    const db = await createDatabase(schemas.join(""));
    const twin = await db.twin();
    for (const { holder, held } of DEPTHS) {
      const table = `s${holder}${held}.projects`;
      const native = await twin.query(DELETE_PROJECT.replace("projects", table)).then(
        () => "completed",
        () => "refused",
      );
      const ours = await drainAll(db, {}, { table, key: 1 }).then(
        () => "completed",
        (error) => error.kind,
      );
      expect.soft(ours, `depth ${holder} holds depth ${held}`).toBe(native);
    }
    expect(await db.contents()).toEqual(await twin.contents());
  },
);

test("a row of another project protects, although its table loses rows", async () => {
  const db = await createDatabase(
    PROJECTS +
      below("projects", "issues", 50) +
      pointer("issues", "blocks", "issues", "NO ACTION", "nullif(id - 1, 0)"),
  );
  expect((await expectRefusal(db, () => drainAll(db))).message).toContain("protects public.issues 50");
});
