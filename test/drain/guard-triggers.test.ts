import { describe, expect, test } from "vitest";
import type { Config, HookRow, HookTransaction } from "../../src/index.ts";
import { planDrain } from "../../src/plan/drain.ts";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { expectNoOrphans } from "../support/orphans.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  engineOn,
  errorOf,
  expectLikeSql,
  expectRefusal,
  PROJECTS,
  pointer,
  trigger,
} from "../support/twin.ts";

const GUARDS = {
  "the trigger depth": () =>
    trigger(
      "only_by_cascade",
      "BEFORE DELETE ON members",
      "IF pg_trigger_depth() < 2 THEN RAISE 'No'; END IF; RETURN OLD",
    ),
  "its owner having gone": (owner: string) =>
    trigger(
      "only_by_cascade",
      "AFTER DELETE ON members",
      `IF EXISTS (SELECT FROM ${owner} WHERE id = OLD.${owner.slice(0, -1)}_id) THEN RAISE 'No'; END IF; RETURN NULL`,
    ),
};

/** The guarded members and some files hang below `owner`. Other rows could go before them, and must not if it is refused. */
const PLACES = [
  { name: "a few below the parent", owner: "projects", teams: 1, members: 5, files: 30, fits: true },
  { name: "a few below each heavy row", owner: "teams", teams: 2, members: 5, files: 30, fits: true },
  { name: "a few below each of many light rows", owner: "teams", teams: 15, members: 3, files: 1, fits: true },
  { name: "too many below the parent", owner: "projects", teams: 1, members: 30, files: 30, fits: false },
  { name: "too many below a heavy row", owner: "teams", teams: 2, members: 30, files: 30, fits: false },
  { name: "too many below the last of many light rows", owner: "teams", teams: 15, members: 1, files: 1, fits: false },
];

const SURROUNDINGS: Record<string, (owner: string) => Config> = {
  "foreign keys only": () => ({}),
  "a hook beside them": () => ({ hooks: { files: { beforeDelete() {} } } }),
  "a hook on them": () => ({ hooks: { members: { beforeDelete() {} } } }),
  fastCascade: () => ({ fastCascade: true }),
  "a link beside them": (owner) => ({ links: [{ from: `files.${owner.slice(0, -1)}_id`, to: `${owner}.id` }] }),
};

async function planStatus(db: TestDatabase, config: Config) {
  const engine = engineOn(db, config);
  return (await planDrain(engine.db, await engine.schema({ table: ["projects"] }), 1)).status;
}

describe.for(Object.entries(GUARDS))("rows that a trigger lets go only by %s", ([, guard]) => {
  describe.for(Object.entries(SURROUNDINGS))("with %s", ([, surroundings]) => {
    for (const { name, owner, teams, members, files, fits } of PLACES) {
      test(`${name}: ${fits ? "drained" : "refused"}`, async () => {
        const config = { ...surroundings(owner), allowTriggers: ["members.only_by_cascade"] };
        const crowd =
          !fits && members === 1 ? `INSERT INTO members SELECT -n, ${teams} FROM generate_series(1, 30) n;` : "";
        const db = await createDatabase(
          PROJECTS +
            below("projects", "boards", 30) +
            below("projects", "teams", teams) +
            below(owner, "files", files, config.links ? null : "CASCADE") +
            below(owner, "members", members) +
            crowd +
            guard(owner),
        );
        if (fits) {
          expect(await planStatus(db, config)).toBe("ready");
          const linked = config.links ? `DELETE FROM files WHERE id <= ${teams * files};` : "";
          await expectLikeSql(db, linked + DELETE_PROJECT, () => drainAll(db, config));
        } else {
          const { message } = await expectRefusal(db, () => drainAll(db, config));
          expect(message).toContain("only_by_cascade");
          expect(message).toContain("members");
          expect(await planStatus(db, config)).toBe("refused");
        }
        await expectNoOrphans(db);
      });
    }
  });
});

// The server's error names only the function, so the triggers here are called something else.
test.for([
  ["a BEFORE trigger", "TRIGGER legal_hold BEFORE DELETE ON notes FOR EACH ROW WHEN (OLD.id = 50)"],
  ["an AFTER trigger", "TRIGGER legal_hold AFTER DELETE ON notes FOR EACH ROW WHEN (OLD.id = 50)"],
  ["a statement trigger", "TRIGGER legal_hold AFTER DELETE ON notes FOR EACH STATEMENT"],
  [
    "a deferred trigger",
    "CONSTRAINT TRIGGER legal_hold AFTER DELETE ON notes INITIALLY DEFERRED FOR EACH ROW WHEN (OLD.id = 50)",
  ],
])("an error from %s names the table and the trigger", async ([, definition]) => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 30)} ${below("issues", "notes", 2)}
    ${trigger("harmless", "BEFORE DELETE ON notes", "RETURN OLD")}
    CREATE FUNCTION object() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'Not this one'; END $$;
    CREATE ${definition} EXECUTE FUNCTION object()`);
  const { message } = await errorOf(drainAll(db, { allowTriggers: ["*"] }));
  for (const part of ["Not this one", "notes", "legal_hold"]) expect(message).toContain(part);
  expect(message).not.toContain("harmless");
});

test.for([
  ["heavy", 2, 30],
  ["light", 30, 2],
] as const)("rows that a hook has deleted below %s rows get no second DELETE", async ([, issues, notes]) => {
  const logDirect = "INSERT INTO statements SELECT current_query() WHERE pg_trigger_depth() = 1; RETURN NULL";
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", issues)} ${below("issues", "notes", notes)}
    CREATE TABLE statements (query text); ${trigger("log_direct", "BEFORE DELETE ON notes", logDirect, "STATEMENT")}`);
  const own = "DELETE FROM notes WHERE id = ANY ($1) -- the hook's own";
  const beforeDelete = (rows: HookRow[], tx: HookTransaction) => tx.query(own, [rows.map(({ id }) => id)]);
  const result = await drainAll(db, { allowTriggers: ["*"], hooks: { notes: { beforeDelete } } });
  expect(result.deletedByTable["public.notes"]).toBe(60);
  expect(await db.query("SELECT DISTINCT query FROM statements")).toEqual([{ query: own }]);
});

const TEAMS = `${PROJECTS} ${below("projects", "files", 30)} ${below("projects", "teams", 2)} ${below("teams", "roles", 1)}
  ${below("projects", "members", 2)} ${below("members", "logins", 1)}`;
const BY_DEPTH = GUARDS["the trigger depth"]();
const BY_OWNER = GUARDS["its owner having gone"]("projects");
const ACCEPTED = { allowTriggers: ["*"] };
const firstTo = (table: string, action: string) =>
  pointer(table, "role_id", "roles", action, "CASE id WHEN 1 THEN 1 END");

test.for<[string, string, named: string, Config?]>([
  ["protect a doomed row", firstTo("members", "RESTRICT"), "members.role_id"],
  ["protect one until the commit", firstTo("members", "NO ACTION INITIALLY DEFERRED"), "members.role_id"],
  ["protect one below follow", firstTo("members", "RESTRICT"), "members.role_id", { follow: ["teams.project_id"] }],
  ["lie above rows that protect one", firstTo("logins", "NO ACTION INITIALLY DEFERRED"), "logins.role_id"],
  [
    "cannot take a SET NULL",
    `${firstTo("members", "SET NULL")} ALTER TABLE members ADD CHECK (id <> 1 OR role_id IS NOT NULL);`,
    "members.role_id",
  ],
  ["cascade from each other", pointer("members", "inviter_id", "members", "CASCADE", "NULL"), "cycle"],
])("guarded rows that %s are refused at the start", async ([, shape, named, config]) => {
  const db = await createDatabase(TEAMS + shape + BY_DEPTH);
  const { code, message } = await expectRefusal(db, () => drainAll(db, { ...ACCEPTED, ...config }));
  expect(code).toBe("cascade_only_blocks");
  expect(message).toContain(named);
  expect(await planStatus(db, { ...ACCEPTED, ...config })).toBe("refused");
});

test.for([false, true])(
  "guarded rows take a SET NULL that is checked or watched, with fastCascade %s",
  async (fastCascade) => {
    const db = await createDatabase(`${TEAMS} ${BY_DEPTH}
    ${pointer("members", "role_id", "roles", "SET NULL", "1")} ${pointer("members", "guest_of", "projects", "SET NULL", "1")}
    ${firstTo("logins", "SET NULL")} ALTER TABLE logins ADD CHECK (role_id > 0);
    ALTER TABLE members ADD CHECK (role_id > 0); ${trigger("recount", "AFTER UPDATE ON members", "RETURN NULL")}`);
    await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, { ...ACCEPTED, fastCascade }));
  },
);

test("an AFTER trigger is heard although another foreign key objects first", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "badges", 30)} ${below("projects", "members", 30)}
    ${pointer("badges", "member_id", "members", "RESTRICT", "id")} ${BY_OWNER}`);
  expect((await expectRefusal(db, () => drainAll(db, ACCEPTED))).code).toBe("cascade_only");
});

test("a trigger is heard although the rows that it asks about are rehearsed together with its own", async () => {
  const needsInviter = "IF EXISTS (SELECT FROM members WHERE id = OLD.inviter_id) THEN RAISE 'No'; END IF; RETURN NULL";
  const db =
    await createDatabase(`${TEAMS} ${pointer("members", "inviter_id", "members", "CASCADE", "CASE id WHEN 2 THEN 1 END")}
    ${trigger("only_with_inviter", "AFTER DELETE ON members", needsInviter)}`);
  expect((await expectRefusal(db, () => drainAll(db, ACCEPTED))).message).toContain("only_with_inviter");
});

test("the guarded rows of two tables must fit in the parent's batch together", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "files", 30)} ${below("projects", "members", 12)}
    ${below("projects", "guests", 12)} ${BY_DEPTH}
    CREATE TRIGGER only_by_cascade BEFORE DELETE ON guests FOR EACH ROW EXECUTE FUNCTION only_by_cascade()`);
  expect((await expectRefusal(db, () => drainAll(db, ACCEPTED))).code).toBe("cascade_only");
});

test("a drain does not jump down a deep cascade onto a guarded row", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "threads", 1)}
    INSERT INTO threads SELECT generate_series(3, 12);
    ${pointer("threads", "parent_id", "threads", "CASCADE", "CASE WHEN id = 3 THEN 1 WHEN id > 3 THEN id - 1 END")}
    ${below("threads", "members", 0)} INSERT INTO members VALUES (1, 12);
    ${below("members", "logins", 1)} ${below("logins", "pages", 1)} ${below("pages", "links", 1)} ${below("links", "clicks", 10)} ${BY_DEPTH}`);
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, ACCEPTED));
});

test("a guarded row that a small budget would split waits for its parent", async () => {
  const db = await createDatabase(
    PROJECTS +
      below("projects", "members", 2) +
      below("members", "logins", 3) +
      below("projects", "files", 30) +
      GUARDS["the trigger depth"](),
  );
  const config = { allowTriggers: ["members.only_by_cascade"], budget: { rows: 2 } };
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, config));
});
