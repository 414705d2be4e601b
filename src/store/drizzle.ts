import { createRequire } from "node:module";

// drizzle's CommonJS build. Node's ES module loader goes through the package's huge export map again for each of its
// files, which takes four times as long and leaves the process over 100 MB larger.
const load = createRequire(import.meta.url);

export const { and, desc, eq, getTableColumns, inArray, isNull, lt, lte, or, sql }: typeof import("drizzle-orm") =
  load("drizzle-orm");
export const {
  bigint,
  boolean,
  check,
  doublePrecision,
  index,
  integer,
  interval,
  jsonb,
  pgSchema,
  primaryKey,
  text,
  timestamp,
  uniqueIndex,
}: typeof import("drizzle-orm/pg-core") = load("drizzle-orm/pg-core");
export const { drizzle }: typeof import("drizzle-orm/node-postgres") = load("drizzle-orm/node-postgres");
export const { migrate }: typeof import("drizzle-orm/node-postgres/migrator") = load(
  "drizzle-orm/node-postgres/migrator",
);
export const { readMigrationFiles }: typeof import("drizzle-orm/migrator") = load("drizzle-orm/migrator");

export type { SQL } from "drizzle-orm";
export type { NodePgDatabase } from "drizzle-orm/node-postgres";
export type { PgUpdateSetSource, SelectedFieldsFlat } from "drizzle-orm/pg-core";
