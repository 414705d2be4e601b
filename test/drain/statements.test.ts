import { expect, test } from "vitest";
import { describeStatements } from "../../src/drain/statements.ts";
import { type Config, drain } from "../../src/index.ts";
import { createMigratedDatabase } from "../support/database.ts";
import { inBothModes } from "../support/modes.ts";
import { recordingPool } from "../support/statements.ts";
import { below, engineOn, PROJECT, PROJECTS } from "../support/twin.ts";

const tree = (likes: string | null) =>
  PROJECTS +
  below("projects", "issues", 3) +
  below("issues", "notes", 2) +
  below("notes", "likes", 2, likes) +
  below("issues", "visits", 1, "SET NULL");

const plain = (text: string) =>
  text
    .replace(/\n\s+/g, " ")
    .replace(/keys_\d+/g, "keys")
    .trim();

inBothModes((mode) => {
  test.for<[string, string | null, Config]>([
    ["cascades", "CASCADE", {}],
    ["a link", null, { links: [{ from: "likes.note_id", to: "notes.id" }] }],
    ["follow", "RESTRICT", { follow: ["likes.note_id"] }],
    ["detach", "RESTRICT", { detach: ["likes.note_id"] }],
    ["a hook", "CASCADE", { hooks: { notes: { columns: ["id"], beforeDelete() {} } } }],
    ["an archive", "CASCADE", { parents: { projects: { archive: "1 day" } } }],
  ])("each statement that changes a row is among those shown, with %s", async ([, likes, settings]) => {
    const db = await createMigratedDatabase(tree(likes));
    const config = { batchSize: 1_000, ...settings, ...mode };
    const shown = await describeStatements(await engineOn(db, config).schema({ table: ["projects"] }));
    const { pool, sent } = recordingPool(db);

    expect(await drain(pool, PROJECT, config)).toMatchObject({ status: "completed" });
    const writes = sent.filter((text) => /(DELETE FROM|UPDATE) (ONLY )?public\./.test(text));
    expect(writes).not.toEqual([]);
    for (const text of writes) expect(shown).toContain(`\n${plain(text)};\n`);
  });
});

test("showing the statements calls no hook, and keeps the line break after a comment", async () => {
  const db = await createMigratedDatabase(tree("CASCADE"));
  const calls: unknown[] = [];
  const engine = engineOn(db, {
    hooks: { notes: { columns: ["id"], beforeDelete: (rows) => void calls.push(rows) } },
    parents: { projects: { where: "doomed -- soft\n  AND id > 0" } },
  });
  const shown = await describeStatements(await engine.schema({ table: ["projects"] }));
  expect(shown).toContain("-- soft\n  AND id > 0");
  expect(calls).toEqual([]);
});
