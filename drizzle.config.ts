import { defineConfig } from "drizzle-kit";

export default defineConfig({
  dialect: "postgresql",
  schema: ["src/store/schema.ts", "src/store/fleet-schema.ts", "src/store/archive-schema.ts"],
  out: "migrations",
});
