import { expect, test } from "vitest";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";
import { below, PROJECTS, trigger } from "../support/twin.ts";
import { PROJECT_ROWS, projectsDatabase } from "./fixture.ts";

const config = { retention: { all: { table: "projects", olderThan: "any", where: "id = 1" } } };

test.for(["run projects 1", "run projects --where id=1", "retention run all"])(
  "%s takes --fast-cascade, and leaves the same rows",
  async (command) => {
    const db = await projectsDatabase();
    // Only a fast DELETE switches session_replication_role back as it ends, and the trigger records that statement.
    await db.query(`
      CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO logs VALUES (current_query()); RETURN NULL; END $$;
      CREATE TRIGGER note AFTER DELETE ON comments EXECUTE FUNCTION note();
      ALTER TABLE comments ENABLE ALWAYS TRIGGER note`);
    const args = [...command.split(" "), "--fast-cascade", "--yes", "--json"];
    const result = await runCommand(args, { url: db.url, config: { ...config, allowTriggers: ["comments.note"] } });
    expect(result).toMatchObject({ code: 0, json: { deletedByTable: PROJECT_ROWS } });
    expect(await db.count("logs", "line LIKE '%session_replication_role%'")).toBeGreaterThan(0);
  },
);

test("plan follows the flag, and without it the configuration", async () => {
  const { url } = await projectsDatabase();
  const isFast = async (config: object, ...flags: string[]) => {
    const { code, stdout } = await runCommand(["plan", "projects", "--sql", ...flags], { url, config });
    expect(code).toBe(0);
    return stdout.includes("session_replication_role = replica");
  };
  expect(await isFast({})).toBe(false);
  expect(await isFast({ fastCascade: false }, "--fast-cascade")).toBe(true);
  expect(await isFast({ fastCascade: true })).toBe(true);
});

test("plan says what it saves, and what holds a table back", async () => {
  const db = await createDatabase(
    PROJECTS +
      below("projects", "issues", 10) +
      below("issues", "notes", 3) +
      below("notes", "stars", 1) +
      trigger("audit", "AFTER DELETE ON issues", "RETURN NULL"),
  );
  const plan = (...flags: string[]) =>
    runCommand(["plan", "projects", "1", "--fast-cascade", ...flags], {
      url: db.url,
      config: { allowTriggers: ["issues.audit"] },
    });
  const { stdout } = await plan();
  expect(stdout).toContain("fastCascade saves 31 of the server's 41 foreign key lookups.");
  const cure = "ALTER TABLE public.issues ENABLE ALWAYS TRIGGER audit;";
  expect(stdout.replace(/\s+/g, " ")).toContain(cure);

  await db.query(cure);
  const { json } = await plan("--json");
  expect(json.foreignKeyQueries).toEqual({ total: 41, savedByFastCascade: 41 });
  expect(json.findings.map(({ code }) => code)).not.toContain("fast_cascade_held_back");
});
