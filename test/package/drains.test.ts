import { drizzle } from "drizzle-orm/node-postgres";
import knex from "knex";
import { CamelCasePlugin, Kysely, PostgresDialect } from "kysely";
import { describe, expect, test } from "vitest";
import { cancelDrain, type Drain, enqueue, enqueueBulk, getDrain, waitForDrain } from "../../src/index.ts";
import { createQueue, SLOW, WHOLE_PROJECT } from "../queue/queue.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { LIBRARIES, openPrisma } from "./libraries.ts";

const TRANSACTIONS: typeof LIBRARIES = {
  ...LIBRARIES,
  Prisma: ({ url }, work) => openPrisma(url).$transaction(work, { timeout: 30_000, maxWait: 30_000 }),
};

const IS_BLOCKED = "datname = current_database() AND wait_event_type = 'Lock'";

test("each function gives what its command prints, on every library's pool", async () => {
  const { db, worker, request } = await createQueue();
  // The ids pass 2^53, past which a JSON number would be rounded.
  await db.query("ALTER TABLE pgdrain.drains ALTER id RESTART 9007199254740993");
  const printed = async (...args: unknown[]) => (await runCommand([...args.map(String), "--json"], db)).json;
  const [done, cancelled] = [await request(1), await request(2)];
  const bulk = (await enqueueBulk(db.pool, { table: "projects", keys: [3, 4] })).id;
  expect(await cancelDrain(db.pool, cancelled)).toStrictEqual(await printed("cancel", cancelled));
  await worker({ parents: { projects: { archive: "1 day" } } });

  const drain = await waitForDrain(db.pool, done);
  expect(drain).toMatchObject({ ...WHOLE_PROJECT, id: "9007199254740993", archive: { status: "kept", rows: 411 } });
  expect(drain).toStrictEqual(await printed("show", done));
  expect(await waitForDrain(db.pool, bulk)).toMatchObject({ ...WHOLE_PROJECT, matchedRows: 1, missingKeys: 1 });
  for (const id of [done, bulk, cancelled])
    expect(await waitForDrain(db.pool, id)).toStrictEqual(await printed("wait", id));
  expect((await waitForDrain(db.pool, cancelled)).error?.code).toBe("cancelled");

  const builder = knex({ client: "pg", connection: db.url });
  afterTest(() => builder.destroy());
  for (const pool of [
    await db.connect(),
    db.openPool({ options: "-c datestyle=German", types: { getTypeParser: () => String } as never }),
    drizzle({ client: db.pool }),
    new Kysely({ dialect: new PostgresDialect({ pool: db.pool }), plugins: [new CamelCasePlugin()] }),
    builder,
    openPrisma(db.url),
  ]) {
    expect(await getDrain(pool, done)).toStrictEqual(drain);
    expect(await waitForDrain(pool, done)).toStrictEqual(drain);
  }
});

describe.each(Object.entries(TRANSACTIONS))("in a transaction of %s", (_, transaction) => {
  test("a drain is read and cancelled as part of it, and cannot be waited for", async () => {
    const { db, request } = await createQueue();
    const id = await request(1);
    const undelete = async (tx: Parameters<typeof enqueue>[0]) => {
      const own = await enqueue(tx, { table: "projects", key: 2 });
      expect(await getDrain(tx, own.id)).toMatchObject({ status: "queued", key: "2" });
      await expect(waitForDrain(tx, own.id)).rejects.toMatchObject({ code: "inside_transaction" });
      await expect(getDrain(tx, 99)).rejects.toMatchObject({ code: "unknown_drain" });
      expect(await cancelDrain(tx, id)).toMatchObject({ status: "cancelled", partial: false });
      return true;
    };
    const statuses = async () => (await db.query("SELECT status FROM pgdrain.drains ORDER BY id")).map((d) => d.status);

    const abandoned = transaction(db, (tx) => undelete(tx).then(() => Promise.reject(new Error("changed my mind"))));
    await expect(abandoned).rejects.toThrow("changed my mind");
    expect(await statuses()).toEqual(["queued"]);
    await transaction(db, undelete);
    expect(await statuses()).toEqual(["cancelled", "queued"]);
  });

  test("a missing migration or grant is named, and the grants in the message suffice", async () => {
    const bare = await createDatabase();
    await expect(transaction(bare, (tx) => getDrain(tx, 1))).rejects.toMatchObject({ code: "not_migrated" });

    const { db, request } = await createQueue();
    const [id, role] = [await request(1), await db.createRole()];
    for (const call of [getDrain, cancelDrain]) {
      const error = (await transaction(role, (tx) => call(tx, id)).catch((thrown) => thrown)) as Error;
      expect(error).toMatchObject({ code: "missing_grant", message: expect.stringMatching(/^\w+: permission denied/) });
      await db.query(error.message.replace(/.*Run: /, "").replaceAll("<role>", role.name));
      expect(await transaction(role, (tx) => call(tx, id))).toMatchObject({ id: String(id) });
    }
    await expect(role.pool.query("SELECT * FROM pgdrain.archive_rows")).rejects.toThrow("permission denied");
  });
});

test("a wait reports progress, outlasts a lost connection, and ends with a forced cancel", async () => {
  const { db, worker, request } = await createQueue();
  const id = await request(1);
  await worker(SLOW);
  const seen: Drain[] = [];
  const waiting = waitForDrain(db.openPool({ application_name: "waiter" }), id, { onProgress: (d) => seen.push(d) });
  await until(() => seen.length);
  const lock = await db.hold("LOCK pgdrain.runs");
  const blocked = `pg_stat_activity WHERE ${IS_BLOCKED} AND application_name = 'waiter'`;
  await until(async () => (await db.query(`SELECT pg_terminate_backend(pid) FROM ${blocked}`)).length);
  await lock.rollback();

  const { progress } = await until(() => seen.find(({ progress }) => progress.estimatedRows && progress.rows));
  expect(progress?.rows).toBeLessThan(progress?.estimatedRows as number);
  await expect(cancelDrain(db.pool, id)).rejects.toMatchObject({ code: "needs_force" });
  expect(await cancelDrain(db.pool, id, { force: true })).toMatchObject({ status: "cancelled", partial: true });
  expect(await waiting).toMatchObject({ status: "cancelled", error: { code: "cancelled" } });
  expect(seen.at(-1)?.status).toBe("cancelled");
});

test.each([
  ["loses its first rows", `batches = 1, deleted_by_table = '{"public.comments": 5}'`, "needs_force"],
  ["completes", "status = 'completed', finished_at = now()", "wrong_status"],
])("a drain that %s between a cancel's two statements is not cancelled", async (_, change, code) => {
  const { db, request } = await createQueue();
  const id = await request(1);
  const query = async (text: string) => {
    const result = await db.pool.query(text);
    if (text.includes("for update")) await db.query(`UPDATE pgdrain.drains SET ${change}`);
    return result;
  };
  await expect(cancelDrain({ query }, id)).rejects.toMatchObject({ code });
  expect(await db.count("pgdrain.drains", "status = 'cancelled'")).toBe(0);
});

test("a refused drain is a result, and a timeout or a signal is an error that leaves the drain alone", async () => {
  const { db, worker, request } = await createQueue();
  const id = await request(1);
  const timedOut = { code: "timeout", message: "Drain 1 is queued at the end of the timeout." };
  await expect(waitForDrain(db.pool, id, { timeout: "0s" })).rejects.toMatchObject({ code: "timeout" });
  await expect(waitForDrain(db.pool, id, { timeout: "2s" })).rejects.toMatchObject(timedOut);

  // Neither waits for a statement that is stuck.
  const lock = await db.hold("LOCK pgdrain.drains");
  const controller = new AbortController();
  const aborted = waitForDrain(db.pool, id, { signal: controller.signal, timeout: "60 days" });
  await until(() => db.count("pg_stat_activity", IS_BLOCKED));
  controller.abort(new Error("the customer has left"));
  await expect(aborted).rejects.toThrow("the customer has left");
  await expect(waitForDrain(db.pool, id, { timeout: "1ms" })).rejects.toMatchObject({ code: "timeout" });
  await lock.rollback();

  await worker({ parents: { projects: { where: "NOT doomed" } } });
  expect(await waitForDrain(db.pool, id)).toMatchObject({ status: "refused", error: { code: "guard_fails" } });
  // Its row is still there, so the request stays in sight until someone withdraws it.
  expect(await cancelDrain(db.pool, id)).toMatchObject({ status: "cancelled", error: { code: "guard_fails" } });
});

test("wrong arguments are named, and a connection that cannot come back is not waited for", async () => {
  const { db, request } = await createQueue();
  const id = await request(1);
  for (const call of [getDrain, waitForDrain, cancelDrain]) {
    for (const wrong of ["", "1; SELECT", "-1", 1.5, 2 ** 53, 2n ** 63n, undefined, null, { id: "1" }, ["1"]])
      await expect(call(db.pool, wrong as never)).rejects.toMatchObject({ kind: "usage", code: "invalid_id" });
    await expect(call(db.pool, "99")).rejects.toMatchObject({ code: "unknown_drain" });
    await expect(call(db.url as never, id)).rejects.toMatchObject({ code: "invalid_connection" });
  }
  await expect(waitForDrain(db.pool, id, { timeout: 500 as never })).rejects.toThrow("needs a unit");
  await expect(cancelDrain(db.pool, id, { forced: true } as never)).rejects.toThrow("Did you mean force?");

  const client = await db.connect();
  await expect(waitForDrain(client, id, { onProgress: () => client.end() })).rejects.toMatchObject({
    code: "database_unreachable",
  });
  const elsewhere = db.openPool({ connectionString: `${db.url}_missing` });
  await expect(waitForDrain(elsewhere, id)).rejects.toMatchObject({ code: "database_unreachable" });
});
