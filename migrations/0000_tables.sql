CREATE SCHEMA IF NOT EXISTS "pgdrain";
--> statement-breakpoint
CREATE TABLE "pgdrain"."deliveries" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "pgdrain"."deliveries_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"dispatched" boolean DEFAULT false NOT NULL,
	"attempt" integer DEFAULT 0 NOT NULL,
	"batches" integer DEFAULT 0 NOT NULL,
	"failures" integer DEFAULT 0 NOT NULL,
	"state" jsonb,
	"waiting" jsonb,
	"hook" text,
	"rows" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"drain_id" bigint,
	"run_id" bigint,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	"due_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "pgdrain"."drains" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "pgdrain"."drains_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"dispatched" boolean DEFAULT false NOT NULL,
	"attempt" integer DEFAULT 0 NOT NULL,
	"batches" integer DEFAULT 0 NOT NULL,
	"failures" integer DEFAULT 0 NOT NULL,
	"state" jsonb,
	"waiting" jsonb,
	"parent_table" text NOT NULL,
	"parent_key" jsonb NOT NULL,
	"status" text DEFAULT 'queued' NOT NULL,
	"slices" integer DEFAULT 0 NOT NULL,
	"delay" interval,
	"due_at" timestamp with time zone,
	"may_be_gone" boolean DEFAULT false NOT NULL,
	"is_half_done" boolean DEFAULT false NOT NULL,
	"announced" boolean DEFAULT false NOT NULL,
	"deleted_by_table" jsonb DEFAULT '{}'::jsonb NOT NULL,
	"updated_by_table" jsonb DEFAULT '{}'::jsonb NOT NULL,
	"partial_rows" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"error" jsonb,
	"requested_by" text NOT NULL,
	"requested_at" timestamp with time zone DEFAULT now() NOT NULL,
	"started_at" timestamp with time zone,
	"progress_at" timestamp with time zone,
	"finished_at" timestamp with time zone,
	CONSTRAINT "drains_status" CHECK (status IN ('queued', 'running', 'paused', 'completed', 'refused', 'failed', 'cancelled'))
);
--> statement-breakpoint
CREATE TABLE "pgdrain"."installation" (
	"secret" text PRIMARY KEY NOT NULL
);
--> statement-breakpoint
CREATE TABLE "pgdrain"."pauses" (
	"scope" text PRIMARY KEY NOT NULL,
	"paused_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "pgdrain"."runs" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "pgdrain"."runs_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"dispatched" boolean DEFAULT false NOT NULL,
	"attempt" integer DEFAULT 0 NOT NULL,
	"batches" integer DEFAULT 0 NOT NULL,
	"failures" integer DEFAULT 0 NOT NULL,
	"state" jsonb,
	"waiting" jsonb,
	"policy" text NOT NULL,
	"definition" text NOT NULL,
	"status" text DEFAULT 'queued' NOT NULL,
	"frozen" jsonb,
	"phase" jsonb,
	"history" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"skipped_by_key" jsonb DEFAULT '{}'::jsonb NOT NULL,
	"findings" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"overdue_seconds" double precision,
	"deleted_by_table" jsonb DEFAULT '{}'::jsonb NOT NULL,
	"updated_by_table" jsonb DEFAULT '{}'::jsonb NOT NULL,
	"partial_rows" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"error" jsonb,
	"requested_by" text NOT NULL,
	"requested_at" timestamp with time zone DEFAULT now() NOT NULL,
	"started_at" timestamp with time zone,
	"progress_at" timestamp with time zone,
	"finished_at" timestamp with time zone
);
--> statement-breakpoint
CREATE TABLE "pgdrain"."tasks" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "pgdrain"."tasks_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"dispatched" boolean DEFAULT false NOT NULL,
	"attempt" integer DEFAULT 0 NOT NULL,
	"batches" integer DEFAULT 0 NOT NULL,
	"failures" integer DEFAULT 0 NOT NULL,
	"state" jsonb,
	"waiting" jsonb,
	"run_id" bigint NOT NULL,
	"task" jsonb NOT NULL
);
--> statement-breakpoint
ALTER TABLE "pgdrain"."tasks" ADD CONSTRAINT "tasks_run_id_runs_id_fk" FOREIGN KEY ("run_id") REFERENCES "pgdrain"."runs"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "deliveries_by_drain" ON "pgdrain"."deliveries" USING btree ("drain_id");--> statement-breakpoint
CREATE INDEX "deliveries_by_run" ON "pgdrain"."deliveries" USING btree ("run_id");--> statement-breakpoint
CREATE UNIQUE INDEX "drains_one_unfinished" ON "pgdrain"."drains" USING btree ("parent_table","parent_key") WHERE finished_at IS NULL;--> statement-breakpoint
CREATE INDEX "drains_by_status" ON "pgdrain"."drains" USING btree ("status","id");--> statement-breakpoint
CREATE INDEX "drains_to_dispatch" ON "pgdrain"."drains" USING btree ("due_at","id") WHERE finished_at IS NULL AND NOT dispatched;--> statement-breakpoint
CREATE INDEX "drains_to_announce" ON "pgdrain"."drains" USING btree ("id") WHERE finished_at IS NOT NULL AND NOT announced;--> statement-breakpoint
CREATE INDEX "drains_by_end" ON "pgdrain"."drains" USING btree ("finished_at");--> statement-breakpoint
CREATE INDEX "drains_partial" ON "pgdrain"."drains" USING btree ("id") WHERE is_half_done OR partial_rows <> '[]';--> statement-breakpoint
CREATE UNIQUE INDEX "runs_one_unfinished" ON "pgdrain"."runs" USING btree ("policy") WHERE finished_at IS NULL;--> statement-breakpoint
CREATE INDEX "runs_by_policy" ON "pgdrain"."runs" USING btree ("policy","id");--> statement-breakpoint
CREATE INDEX "runs_by_policy_and_end" ON "pgdrain"."runs" USING btree ("policy","finished_at","id");--> statement-breakpoint
CREATE INDEX "runs_by_end" ON "pgdrain"."runs" USING btree ("finished_at");--> statement-breakpoint
CREATE INDEX "tasks_by_run" ON "pgdrain"."tasks" USING btree ("run_id");