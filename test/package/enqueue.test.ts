import { describe, expect, test } from "vitest";
import { DrainError, enqueue } from "../../src/index.ts";
import { migrate } from "../../src/worker/index.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import { LIBRARIES, type Login } from "./libraries.ts";

const SCHEMA = `
  CREATE TABLE projects (id bigint PRIMARY KEY);
  CREATE TABLE "Boards" (tenant text, id int, PRIMARY KEY (tenant, id));
  INSERT INTO projects SELECT generate_series(1, 300);
  CREATE VIEW recent AS SELECT * FROM projects;`;

describe.each(Object.entries(LIBRARIES))("in a transaction of %s", (_, transaction) => {
  test("a request is made by the commit, and by nothing else", async () => {
    const db = await createMigratedDatabase(SCHEMA);
    const abandoned = transaction(db, async (tx) => {
      await enqueue(tx, { table: "projects", key: 1 });
      throw new Error("changed my mind");
    });
    await expect(abandoned).rejects.toThrow("changed my mind");

    const key = { id: 1, tenant: `it's "?" $1 \\ é` };
    const request = await transaction(db, async (tx) => {
      const made = await enqueue(tx, { table: '"Boards"', key, requestedBy: "ticket 7", delay: "2 Hours" });
      expect(await db.count("pgdrain.drains")).toBe(0);
      return made;
    });
    expect(
      await db.query("SELECT id, parent_table, parent_key, requested_by, delay::text FROM pgdrain.drains"),
    ).toEqual([
      {
        ...(request as object),
        parent_table: 'public."Boards"',
        parent_key: { ...key, id: "1" },
        requested_by: "ticket 7",
        delay: "02:00:00",
      },
    ]);

    const keys = [2n ** 62n + 1n, ...Array.from({ length: 300 }, (_, i) => 300 - i), "007"];
    const requests = (await transaction(db, (tx) => enqueue(tx, { table: "projects", keys }))) as { id: string }[];
    const stored = new Map(
      (await db.query("SELECT id, parent_key ->> 'id' AS key FROM pgdrain.drains")).map(({ id, key }) => [id, key]),
    );
    expect(requests.map(({ id }) => stored.get(id))).toEqual(keys.map((each) => String(BigInt(each))));
    expect(await db.count("pgdrain.drains", "parent_table = 'public.projects'")).toBe(301);
    expect(await transaction(db, (tx) => enqueue(tx, { table: "projects", keys: [] }))).toEqual([]);
  });

  test("what the server rejects comes back as a DrainError with its cause", async () => {
    const db = await createDatabase(SCHEMA);
    const failure = (table: string, key: string, login: Login = db) =>
      transaction(login, (tx) => enqueue(tx, { table, keys: ["1", key] })).catch((error) =>
        error instanceof DrainError ? `${error.code}: ${error.message}` : error,
      );

    expect(await failure("projects", "2")).toMatch(/^not_migrated: .*Run: pg-drain migrate$/);
    await migrate(db.pool);
    expect(await failure("nothing", "2")).toMatch(/^unknown_table: There is no table nothing\./);
    expect(await failure("recent", "2")).toMatch(/^not_a_table: public.recent is not a table/);
    expect(await failure("projects", "x")).toMatch(/^invalid_key: Cannot enqueue: invalid input syntax .* "x"$/);
    expect(await failure('"Boards"', "2")).toMatch(/^invalid_key: .*\(tenant, id\)/);
    const role = await db.createRole();
    expect(await failure("projects", "2", role)).toMatch(/^missing_grant: .*EXECUTE ON FUNCTION/);
    expect(await db.count("pgdrain.drains")).toBe(0);

    await db.query(`GRANT USAGE ON SCHEMA pgdrain TO ${role.name};
      GRANT EXECUTE ON FUNCTION pgdrain.enqueue(text, jsonb, text, interval) TO ${role.name}`);
    expect(await failure("projects", "2", role)).toMatch(/^missing_grant: .*Grant it SELECT and DELETE there/);
    await db.query(`GRANT SELECT, DELETE ON projects TO ${role.name}`);
    expect(await failure("projects", "2", role)).toHaveLength(2);
  });
});

test("a request that is wrong on its face is rejected without spoiling the caller's transaction", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const wrong: [object, string][] = [
    ...[undefined, null, 2 ** 53, 1.5, Number.NaN, new Date(), [1], "a\0", { id: undefined }].map(
      (key): [object, string] => [{ key }, "invalid_key"],
    ),
    [{ key: "x".repeat(8_193) }, "invalid_key"],
    [{ keys: "12" }, "invalid_key"],
    [{ keys: [1], key: 2 }, "invalid_key"],
    [{ key: 1, delay: "7" }, "invalid_duration"],
    [{ key: 1, table: "projects; DROP TABLE projects" }, "invalid_name"],
    [{ key: 1, table: undefined }, "invalid_name"],
  ];
  await LIBRARIES.pg?.(db, async (tx) => {
    for (const [request, code] of wrong)
      await expect(enqueue(tx, { table: "projects", ...request } as never)).rejects.toMatchObject({
        kind: "usage",
        code,
      });
    await enqueue(tx, { table: "projects", key: 1 });
  });
  expect(await db.count("pgdrain.drains")).toBe(1);
  await expect(enqueue(db.url as never, { table: "projects", key: 1 })).rejects.toMatchObject({
    code: "invalid_connection",
  });
});
