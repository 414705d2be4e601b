ALTER TABLE "pgdrain"."drains" ADD COLUMN "hook_rows" jsonb DEFAULT '{}'::jsonb NOT NULL;--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ADD COLUMN "foreground" jsonb;--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ADD COLUMN "alive_until" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "pgdrain"."runs" ADD COLUMN "hook_rows" jsonb DEFAULT '{}'::jsonb NOT NULL;--> statement-breakpoint
ALTER TABLE "pgdrain"."runs" ADD COLUMN "foreground" jsonb;--> statement-breakpoint
ALTER TABLE "pgdrain"."runs" ADD COLUMN "alive_until" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "pgdrain"."archives" ADD COLUMN "restore" jsonb;--> statement-breakpoint
ALTER TABLE "pgdrain"."archives" ADD COLUMN "alive_until" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "pgdrain"."archives" ADD COLUMN "waiting" jsonb;--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ADD CONSTRAINT "drains_foreground_not_queued" CHECK (foreground IS NULL OR status <> 'queued') NOT VALID;--> statement-breakpoint
CREATE UNIQUE INDEX "runs_one_in_foreground" ON "pgdrain"."runs" USING btree ("policy") WHERE status = 'running' AND alive_until IS NOT NULL;