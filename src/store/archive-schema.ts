import type { Shape } from "../rows/shape.ts";
import { bigint, check, index, integer, interval, jsonb, sql, text, timestamp, uniqueIndex } from "./drizzle.ts";
import { pgdrain } from "./schema.ts";

// No foreign key leads to `drains`: adding one would lock that table against a request that overlaps the migration.

const id = (name: string) => bigint(name, { mode: "bigint" });

/** The undo log of one drain or retention run. It outlasts its rows, so that the record can say what became of them. */
export const archives = pgdrain.table(
  "archives",
  {
    id: id("id").primaryKey().generatedAlwaysAsIdentity(),
    drainId: id("drain_id"),
    runId: id("run_id"),
    status: text("status").notNull().default("kept"),
    keep: interval("keep").notNull(),
    batches: integer("batches").notNull().default(0),
    /** The rows that triggers and hooks changed, which it does not hold. */
    unarchivedByTable: jsonb("unarchived_by_table").notNull().default({}),
    /** Those that triggers and hooks dropped or truncated. */
    emptiedTables: text("emptied_tables").array().notNull().default([]),
    /** What an export said of the work behind it. Its `drainId` then has no record. */
    imported: jsonb("imported"),
    /** The record of its restore, and with the next two whether that runs. */
    restore: jsonb("restore"),
    aliveUntil: timestamp("alive_until", { withTimezone: true }),
    waiting: jsonb("waiting"),
    writtenAt: timestamp("written_at", { withTimezone: true }).notNull().defaultNow(),
  },
  (table) => [
    check("archives_one_owner", sql`num_nonnulls(drain_id, run_id) = 1`),
    check("archives_status", sql`status IN ('importing', 'kept', 'restoring', 'restored', 'dropped')`),
    uniqueIndex("archives_by_drain").on(table.drainId),
    uniqueIndex("archives_by_run").on(table.runId),
  ],
);

/** Rows of one table from one batch, column by column, about a megabyte a record. */
export const archiveRows = pgdrain.table(
  "archive_rows",
  {
    id: id("id").primaryKey().generatedAlwaysAsIdentity(),
    archiveId: id("archive_id").notNull(),
    /** In the order of the commits. null only until its own transaction ends, and `-1 - batch` once a restore has passed. */
    batch: integer("batch"),
    /** As its batch ended, which orders those of several archives. null from 0.2. */
    writtenAt: timestamp("written_at", { withTimezone: true }),
    /** For each row, what the check before a restore has found: see `archive/rows/marks.ts`. */
    marks: text("marks").array(),
    shape: jsonb("shape").$type<Shape>().notNull(),
    rowCount: integer("row_count").notNull(),
    bytes: id("bytes").notNull(),
    /** For each column of numbers, times and the like, the text of an array of its values, which is compact. */
    shortValues: text("short_values").array().notNull(),
    /** For each other column an array of its values as text, which need no escaping: `long_values[column][row]`. */
    longValues: text("long_values").array().notNull(),
  },
  (table) => [index("archive_rows_by_batch").on(table.archiveId, table.batch)],
);
