CREATE TABLE "pgdrain"."archive_rows" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "pgdrain"."archive_rows_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"archive_id" bigint NOT NULL,
	"batch" integer,
	"shape" jsonb NOT NULL,
	"row_count" integer NOT NULL,
	"bytes" bigint NOT NULL,
	"rows" text[] NOT NULL
);
--> statement-breakpoint
CREATE TABLE "pgdrain"."archives" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "pgdrain"."archives_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"drain_id" bigint,
	"run_id" bigint,
	"status" text DEFAULT 'kept' NOT NULL,
	"keep" interval NOT NULL,
	"batches" integer DEFAULT 0 NOT NULL,
	"unarchived_by_table" jsonb DEFAULT '{}'::jsonb NOT NULL,
	"written_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "archives_one_owner" CHECK (num_nonnulls(drain_id, run_id) = 1),
	CONSTRAINT "archives_status" CHECK (status IN ('kept', 'restoring', 'restored', 'dropped'))
);
--> statement-breakpoint
CREATE INDEX "archive_rows_by_batch" ON "pgdrain"."archive_rows" USING btree ("archive_id","batch");--> statement-breakpoint
CREATE UNIQUE INDEX "archives_by_drain" ON "pgdrain"."archives" USING btree ("drain_id");--> statement-breakpoint
CREATE UNIQUE INDEX "archives_by_run" ON "pgdrain"."archives" USING btree ("run_id");