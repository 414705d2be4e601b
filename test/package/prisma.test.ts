import { PrismaPg } from "@prisma/adapter-pg";
// Installed under another name, since drizzle's optional peer dependency would pull it into a production install.
import { getPrismaClient } from "prisma-client/runtime/client";
import * as compiler from "prisma-client/runtime/query_compiler_fast_bg.postgresql.mjs";
import { wasm } from "prisma-client/runtime/query_compiler_fast_bg.postgresql.wasm-base64.mjs";
import { expect, onTestFinished, test } from "vitest";
import { enqueue } from "../../src/index.ts";
import { createMigratedDatabase } from "../support/database.ts";

/** What `prisma generate` writes for a schema without models. */
const PrismaClient = getPrismaClient({
  previewFeatures: [],
  clientVersion: "7",
  engineVersion: "",
  activeProvider: "postgresql",
  inlineSchema: 'datasource db {\n  provider = "postgresql"\n}\n',
  runtimeDataModel: { models: {}, enums: {}, types: {} },
  parameterizationSchema: { strings: [], graph: "AAAA" },
  compilerWasm: {
    getRuntime: async () => compiler,
    getQueryCompilerWasmModule: async () => new WebAssembly.Module(Buffer.from(wasm, "base64")),
    importName: "./query_compiler_fast_bg.js",
  },
});

async function setUp() {
  const db = await createMigratedDatabase(
    "CREATE TABLE projects (id bigint PRIMARY KEY); INSERT INTO projects VALUES (1), (9007199254740993)",
  );
  const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: db.url }) });
  onTestFinished(() => prisma.$disconnect());
  return { db, prisma };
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
