import { expect } from "vitest";
import { enqueue, enqueueBulk } from "../../src/index.ts";
import { pauseDrain, resumeDrain, retryDrain } from "../../src/store/pauses.ts";
import { runCommand } from "../support/command.ts";
import { overlapping } from "../support/overlap.ts";
import { createQueue, SLOW } from "./queue.ts";
import { upgradeFrom } from "./upgrade.ts";

/** Teams a to d have 30 members each. A trigger with a subtransaction counts them. */
const TEAMS = `
  CREATE TABLE teams (slug text PRIMARY KEY, members int DEFAULT 30, doomed boolean DEFAULT false);
  CREATE TABLE members (id serial PRIMARY KEY, team text REFERENCES teams ON DELETE CASCADE ON UPDATE CASCADE);
  CREATE INDEX ON members (team);
  INSERT INTO teams VALUES ('a'), ('b'), ('c'), ('d');
  INSERT INTO members (team) SELECT slug FROM teams, generate_series(1, 30);
  CREATE FUNCTION count_down() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE teams SET members = members - 1 WHERE slug = OLD.team; RETURN NULL;
  EXCEPTION WHEN division_by_zero THEN RETURN NULL; END $$;
  CREATE TRIGGER count_down AFTER DELETE ON members FOR EACH ROW EXECUTE FUNCTION count_down();`;
const CONFIG = { parents: { teams: {} }, batchSize: 8, budget: { rows: 8 }, allowTriggers: ["members.count_down"] };
const NEEDS_GUARD = { error: { code: "needs_guard" } };

const passOn = (slug: string) => `
  UPDATE teams SET slug = slug || '-old' WHERE slug = '${slug}';
  INSERT INTO teams VALUES ('${slug}'); INSERT INTO members (team) SELECT '${slug}' FROM generate_series(1, 30)`;

async function createTeams() {
  const queue = await createQueue(TEAMS);
  const request = async (key: string) => BigInt((await enqueue(queue.db.pool, { table: "teams", key })).id);
  return { ...queue, request, membersOf: (slug: string) => queue.db.count("members", `team = '${slug}'`) };
}

overlapping(
  "a request takes its own row through its own triggers' writes, and never the key's next owner",
  async () => {
    const { db, store, request, worker, finished, membersOf } = await createTeams();
    const [passed, untouched, repeated] = [await request("a"), await request("b"), await request("c")];
    await db.query(`${passOn("a")}; UPDATE teams SET doomed = true WHERE slug = 'c'`);
    expect(await request("c")).toBe(repeated);
    await db.query(
      "BEGIN; SAVEPOINT s; UPDATE teams SET doomed = true WHERE slug = 'd'; SELECT pgdrain.enqueue('teams', 'd'); COMMIT",
    );
    await worker(CONFIG);
    for (const id of [untouched, repeated, 4n])
      expect(await finished(id)).toMatchObject({ status: "completed", deletedByTable: { "public.members": 30 } });
    expect(await finished(passed)).toMatchObject({ status: "refused", ...NEEDS_GUARD });
    await retryDrain(store, passed);
    expect(await finished(passed)).toMatchObject({ status: "refused", ...NEEDS_GUARD });
    expect([await membersOf("a"), await membersOf("a-old"), await db.count("teams")]).toEqual([30, 30, 2]);
  },
);

overlapping("a key that passes on between two batches, or during a pause, ends the drain", async () => {
  const { db, store, request, worker, finished, drainWhen, membersOf } = await createTeams();
  const [running, paused] = [await request("a"), await request("b")];
  await worker({ ...CONFIG, ...SLOW, budget: {} });
  for (const id of [running, paused]) await drainWhen(id, ({ deletedByTable }) => deletedByTable["public.members"]);
  await pauseDrain(store, paused);
  await db.query(`${passOn("a")}; ${passOn("b")}`);
  await resumeDrain(store, paused);
  for (const id of [running, paused]) expect(await finished(id)).toMatchObject({ status: "failed", ...NEEDS_GUARD });
  expect([await membersOf("a"), await membersOf("b")]).toEqual([30, 30]);
});

overlapping("a bulk job skips the keys that have passed on, and a guard lets it go on", async () => {
  const { db, store, worker, finished, membersOf } = await createTeams();
  const id = BigInt((await enqueueBulk(db.pool, { table: "teams", keys: ["a", "b", "c"] })).id);
  await db.query(`${passOn("a")}; UPDATE teams SET doomed = true WHERE slug = 'c'`);
  const unguarded = await worker(CONFIG);
  expect(await finished(id)).toMatchObject({
    status: "failed",
    deletedByTable: { "public.teams": 1, "public.members": 30 },
    skippedByKey: { needs_guard: 2 },
  });
  await unguarded.stop();
  await retryDrain(store, id);
  await worker({ ...CONFIG, parents: { teams: { where: "doomed" } } });
  expect(await finished(id)).toMatchObject({ deletedByTable: { "public.teams": 2 }, skippedByKey: { guard_fails: 1 } });
  expect(await membersOf("a")).toBe(30);
});

overlapping("a role that may read only the key's column is held to the rows from before its request", async () => {
  const { db, worker, finished } = await createTeams();
  const { name, pool } = await db.createRole();
  await db.query(
    `GRANT USAGE ON SCHEMA pgdrain TO ${name}; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgdrain TO ${name}`,
  );
  await db.query(`GRANT SELECT (slug), DELETE ON teams TO ${name}`);
  await enqueue(pool, { table: "teams", keys: ["a", "b"] });
  await db.query(`${passOn("a")}; REVOKE DELETE ON teams FROM ${name}`);
  const widen = pool.query("SELECT pgdrain.record_versions(current_user, 1, '{NULL}')");
  await expect(widen).rejects.toMatchObject({ code: "42501" });
  await worker(CONFIG);
  expect([await finished(1n), await finished(2n)]).toMatchObject([NEEDS_GUARD, { status: "completed" }]);
});

overlapping("the requests that 0.2.0 stored take no row that is newer than they are", async () => {
  const meanwhile = "DELETE FROM teams WHERE id IN ('a', 'c'); INSERT INTO teams VALUES ('a'), ('c')";
  const { db, finished } = await upgradeFrom("0.2.0", { meanwhile });
  expect(await Promise.all([9n, 10n, 11n].map(finished))).toMatchObject([
    NEEDS_GUARD,
    { status: "completed" },
    { skippedByKey: { needs_guard: 1 } },
  ]);
  expect(await db.query("SELECT id FROM teams ORDER BY 1")).toEqual([{ id: "a" }, { id: "c" }, { id: "e" }]);
});

overlapping("doctor warns of a key that can pass on, until it has a guard", async () => {
  const { db } = await createTeams();
  const doctor = (teams: object) =>
    runCommand(["doctor", "--json"], { url: db.url, config: { ...CONFIG, parents: { teams } } });
  const [unguarded, guarded] = await Promise.all([doctor({}), doctor({ where: "doomed" })]);
  expect(unguarded.code).toBe(0);
  expect(unguarded.json.findings).toContainEqual(expect.objectContaining({ code: "needs_guard", severity: "warning" }));
  expect(guarded.stdout).not.toContain("needs_guard");
});
