import { expect, test } from "vitest";
import { enqueue } from "../../src/index.ts";
import { createMigratedDatabase } from "../support/database.ts";
import { openPrisma } from "./libraries.ts";

async function setUp() {
  const db = await createMigratedDatabase(
    "CREATE TABLE projects (id bigint PRIMARY KEY); INSERT INTO projects VALUES (1), (9007199254740993)",
  );
  return { db, prisma: openPrisma(db.url) };
}

test("a request in a Prisma transaction is made by the commit, and by nothing else", async () => {
  const { db, prisma } = await setUp();
  const abandoned = prisma.$transaction(async (tx) => {
    await enqueue(tx, { table: "projects", key: 1 });
    throw new Error("changed my mind");
  });
  await expect(abandoned).rejects.toThrow("changed my mind");
  await expect(prisma.$transaction((tx) => enqueue(tx, { table: "nothing", key: 1 }))).rejects.toMatchObject({
    code: "unknown_table",
  });

  const request = { table: "projects", key: 9007199254740993n, delay: "2 hours" };
  const { id } = await prisma.$extends({}).$transaction((tx) => enqueue(tx, request));
  expect(await db.query("SELECT id, parent_key, delay::text FROM pgdrain.drains")).toEqual([
    { id, parent_key: { id: "9007199254740993" }, delay: "02:00:00" },
  ]);
});

test("Prisma's client itself is refused, so that a failing array transaction leaves no request", async () => {
  const { db, prisma } = await setUp();
  for (const client of [prisma, prisma.$extends({})]) {
    const request = enqueue(client, { table: "projects", key: 1 });
    await expect(request).rejects.toMatchObject({
      code: "invalid_connection",
      message: expect.stringContaining("$transaction"),
    });
    await expect(async () => client.$transaction([request])).rejects.toThrow("Prisma Client promises");
  }
  expect(await db.count("pgdrain.drains")).toBe(0);
});
