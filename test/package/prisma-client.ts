// Installed under another name, since drizzle's optional peer dependency would pull it into a production install.
import { getPrismaClient } from "prisma-client/runtime/client";
import * as compiler from "prisma-client/runtime/query_compiler_fast_bg.postgresql.mjs";
import { wasm } from "prisma-client/runtime/query_compiler_fast_bg.postgresql.wasm-base64.mjs";

/** The class that `prisma generate` writes for a schema. That command is far too large a dependency for these tests. */
export function generateClient(inlineSchema = 'datasource db {\n  provider = "postgresql"\n}\n') {
  const found = [...inlineSchema.matchAll(/^model (\w+) \{(.*?)^\}/gms)];
  const fieldsOf = (body: string) =>
    [...body.matchAll(/^ +(\w+) +(\w+)/gm)].map(([, name, type]) => {
      return { name, type, kind: found.some(([, model]) => model === type) ? "object" : "scalar" };
    });
  const models = Object.fromEntries(
    found.map(([, name, body = ""]) => [name, { fields: fieldsOf(body), dbName: null }]),
  );
  return getPrismaClient({
    previewFeatures: [],
    clientVersion: "7",
    engineVersion: "",
    activeProvider: "postgresql",
    inlineSchema,
    runtimeDataModel: { models, enums: {}, types: {} },
    parameterizationSchema: { strings: [], graph: "AAAA" },
    compilerWasm: {
      getRuntime: async () => compiler,
      getQueryCompilerWasmModule: async () => new WebAssembly.Module(Buffer.from(wasm, "base64")),
      importName: "./query_compiler_fast_bg.js",
    },
  });
}
