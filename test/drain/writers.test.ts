import { expect, test } from "vitest";
import { type Batch, drain, type Wait } from "../../src/index.ts";
import { createDatabase, type TestDatabase, until } from "../support/database.ts";
import { inBothModes } from "../support/modes.ts";
import { expectNoOrphans } from "../support/orphans.ts";
import { afterTest } from "../support/overlap.ts";
import {
  BATCH_SIZE as batchSize,
  below,
  drainAll,
  drainAround,
  duringBatch,
  errorOf,
  PROJECT,
  PROJECTS,
} from "../support/twin.ts";

/** Issues 1 to 3 are doomed, and each is too heavy for one batch. */
const TREE = PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 50);
const KEEP_A_COPY = "CREATE TABLE kept AS TABLE notes";

const isBlocked = (db: TestDatabase, pid: number) =>
  db.count("pg_stat_activity", `${pid} = ANY (pg_blocking_pids(pid))`);

/** Whatever the test does, it must leave no orphan. */
async function checkedDatabase(sql: string) {
  const db = await createDatabase(sql);
  afterTest(() => expectNoOrphans(db));
  return db;
}

inBothModes((mode) => {
  const PATHS = [
    ["no hook", mode],
    ["a hook", { ...mode, hooks: { notes: { beforeDelete() {} } } }],
  ] as const;

  test.for(PATHS)("a heavy row that is moved halfway keeps the rest, and is named (%s)", async ([, config]) => {
    const db = await checkedDatabase(TREE);
    const result = await drainAround(db, `UPDATE issues SET project_id = 2 WHERE id = 1; ${KEEP_A_COPY}`, config);
    expect(result).toMatchObject({ partial: true, partialRows: ["public.issues 1"] });
    expect(await db.count("notes", "issue_id = 1")).toBe(await db.count("kept", "issue_id = 1"));
    expect(await db.count("notes", "issue_id = 1")).toBeGreaterThan(0);
  });

  test.for(PATHS)("rows that are moved before their turn survive whole (%s)", async ([, config]) => {
    const db = await checkedDatabase(TREE);
    // In the middle of a slice, when their addresses have already been read.
    const move = "UPDATE issues SET project_id = 2 WHERE id = 3; UPDATE notes SET issue_id = 4 WHERE id = 50";
    const result = await drain(db.pool, PROJECT, { ...config, batchSize, observer: duringBatch(() => db.query(move)) });
    expect(result).toMatchObject({ partial: false, deletedByTable: { "public.issues": 2, "public.notes": 99 } });
    expect(await db.count("notes", "issue_id = 3 OR id = 50")).toBe(51);
  });

  test.for(PATHS)("a move that commits while the drain waits for it is respected (%s)", async ([, config]) => {
    const db = await checkedDatabase(TREE);
    const mover = await db.hold("UPDATE issues SET project_id = 2 WHERE id = 1");
    const draining = drainAll(db, config);
    await until(() => isBlocked(db, mover.pid));
    await mover.commit();
    expect((await draining).partialRows).toEqual([]);
    expect(await db.count("notes", "issue_id = 1")).toBe(50);
  });

  test("a move of the middle of the chain spares the rows at its end", async () => {
    const db = await checkedDatabase(
      PROJECTS + below("projects", "boards", 1) + below("boards", "issues", 1) + below("issues", "notes", 90),
    );
    const result = await drainAround(db, `UPDATE boards SET project_id = 2; ${KEEP_A_COPY}`, mode);
    expect(result.partialRows).toContain("public.boards 1");
    expect(await db.count("notes")).toBe(await db.count("kept"));
  });

  test("rows that arrive or move in behind the cursor go too", async () => {
    const db = await checkedDatabase(TREE);
    const arrive =
      "UPDATE issues SET project_id = 1 WHERE id = 4; INSERT INTO notes SELECT -n, 4 FROM generate_series(1, 30) n";
    let notes = 0;
    const inLastIssue = ({ deletedByTable }: Batch) => {
      notes += deletedByTable["public.notes"] ?? 0;
      return notes > 100;
    };
    const result = await drainAround(db, arrive, mode, inLastIssue);
    expect(result.deletedByTable).toEqual({ "public.projects": 1, "public.issues": 4, "public.notes": 230 });
  });

  test("a guard that turns false halfway stops the drain at once", async () => {
    const db = await checkedDatabase(TREE);
    const config = { ...mode, parents: { projects: { where: "doomed" } } };
    const error = await errorOf(drainAround(db, `UPDATE projects SET doomed = false; ${KEEP_A_COPY}`, config));
    expect(error).toMatchObject({
      kind: "failed",
      code: "guard_fails",
      progress: { partialRows: ["public.projects 1"] },
    });
    expect(await db.count("notes")).toBe(await db.count("kept"));
  });

  test.for([
    ["projects", "project_id", 1],
    ["issues", "issue_id", 3],
    ["notes", "note_id", 140],
  ] as const)(
    "a protector of %s that arrives halfway fails the drain, which can then go on",
    async ([table, column, id]) => {
      const db = await checkedDatabase(TREE + below(table, "invoices", 0, "RESTRICT"));
      const error = await errorOf(drainAround(db, `INSERT INTO invoices VALUES (1, ${id})`, mode));
      expect(error).toMatchObject({ kind: "failed", code: "protected", progress: { partial: true } });
      expect(error.message).toContain(`public.invoices.${column}`);
      await db.query("DELETE FROM invoices");
      await drainAll(db, mode);
      expect(await db.count("notes")).toBe(150);
    },
  );

  test("a parent that someone else deletes halfway is done", async () => {
    const db = await checkedDatabase(TREE);
    const result = await drainAround(db, "DELETE FROM projects WHERE id = 1", mode);
    expect(result.partial).toBe(false);
    expect(result.deletedByTable).not.toHaveProperty(["public.projects"]);
  });

  test("a locked row is passed over, its holder is named, and it goes once it is free", async () => {
    const db = await checkedDatabase(TREE);
    const holder = await db.hold("SELECT FROM notes WHERE id = 60 FOR UPDATE");
    const waits: (Wait | undefined)[] = [];
    const draining = drainAll(db, { ...mode, observer: { onWait: (wait) => void waits.push(wait) } });
    const release = async () => {
      await until(() => waits.some((wait) => wait?.blockingPid === holder.pid));
      await until(async () => (await db.count("notes", "issue_id <= 3")) === 1);
      await holder.rollback();
    };
    const [{ deletedByTable }] = await Promise.all([draining, release()]);
    expect(deletedByTable["public.notes"]).toBe(150);
  });

  test.for(["SELECT FROM projects FOR UPDATE", "LOCK notes"])("%s ends a slice without failing it", async (lock) => {
    const db = await checkedDatabase(TREE);
    const holder = await db.hold(lock);
    const result = await drain(db.pool, PROJECT, { ...mode, batchSize, budget: { time: "300ms" } });
    expect(result).toMatchObject({ status: "over_budget", deletedByTable: {} });
    await holder.rollback();
  });

  test("in a deadlock the drain yields, and the application commits", async () => {
    const db = await checkedDatabase(TREE);
    const app = await db.connect();
    const { rows } = await app.query("SELECT pg_backend_pid() AS pid");
    await app.query("BEGIN; SELECT FROM notes WHERE issue_id = 1 FOR UPDATE");
    const draining = drainAll(db, mode);
    // The drain now holds the project, and waits for a note.
    await until(() => isBlocked(db, rows[0].pid));
    await app.query("UPDATE projects SET doomed = true WHERE id = 1; COMMIT");
    expect((await draining).deletedByTable["public.notes"]).toBe(150);
  });

  test("busy writers on a hot parent never fail, and the counts stay exact", async () => {
    const db = await checkedDatabase(PROJECTS + below("projects", "issues", 100) + below("issues", "notes", 10));
    let inserted = 0;
    let isDraining = true;
    const write = async (statement: (turn: number) => string) => {
      for (let turn = 1; isDraining; turn++) {
        const result = await db.pool.query(statement(turn));
        if (result.command === "INSERT") inserted += result.rowCount ?? 0;
      }
    };
    const writers = Promise.all([
      write(
        (turn) =>
          `UPDATE notes SET id = id WHERE id = ${(turn * 37) % 1000}; UPDATE projects SET doomed = true WHERE id = 1`,
      ),
      write(
        (turn) =>
          `INSERT INTO notes SELECT ${-turn}, id FROM issues WHERE id = ${100 + (turn % 2) - (turn % 100)} FOR KEY SHARE`,
      ),
    ]);
    const draining = drainAll(db, { ...mode, batchSize: 100, connections: 2 }).finally(() => {
      isDraining = false;
    });
    const [{ deletedByTable }] = await Promise.all([draining, writers]);
    expect(deletedByTable["public.notes"]).toBe(2_000 + inserted - (await db.count("notes")));
    expect(await db.count("notes", "id > 0")).toBe(1_000);
  });

  test("two drains of one parent count each row once between them", async () => {
    const db = await checkedDatabase(TREE);
    const results = await Promise.all([
      drainAll(db, { ...mode, ifExists: true }),
      drainAll(db, { ...mode, ifExists: true }),
    ]);
    const sum = (table: string) => results.reduce((rows, { deletedByTable }) => rows + (deletedByTable[table] ?? 0), 0);
    expect([sum("public.projects"), sum("public.issues"), sum("public.notes")]).toEqual([1, 3, 150]);
  });

  test("a table lock that is met while the catalog is read is a wait, and keeps to the budget", async () => {
    const db = await checkedDatabase(PROJECTS + below("projects", "files", 50, null));
    const links = [{ from: "files.project_id", to: "projects.id" }];
    const holder = await db.hold("LOCK files");
    const stop = new AbortController();
    const observer = { onWait: () => stop.abort() };
    const slice = await drain(db.pool, PROJECT, { ...mode, links, observer, signal: stop.signal });
    expect(slice).toMatchObject({ status: "over_budget", waiting: { reason: "lock" } });
    await holder.commit();
    expect((await drainAll(db, { ...mode, links })).deletedByTable["public.files"]).toBe(50);
  });
});
