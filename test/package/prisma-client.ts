import { PrismaPg } from "@prisma/adapter-pg";
// Installed under another name, since drizzle's optional peer dependency would pull it into a production install.
import { getPrismaClient } from "prisma-client/runtime/client";
import * as compiler from "prisma-client/runtime/query_compiler_fast_bg.postgresql.mjs";
import { wasm } from "prisma-client/runtime/query_compiler_fast_bg.postgresql.wasm-base64.mjs";
import { onTestFinished } from "vitest";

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

export function openPrisma(url: string) {
  const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
  onTestFinished(() => prisma.$disconnect());
  return prisma;
}
