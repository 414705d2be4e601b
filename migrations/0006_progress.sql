CREATE TABLE "pgdrain"."progress" (
	"work" text PRIMARY KEY NOT NULL,
	"sample" jsonb NOT NULL,
	"sampled_at" timestamp with time zone DEFAULT now() NOT NULL,
	"estimate" jsonb,
	"estimate_due_at" timestamp with time zone DEFAULT now() NOT NULL
);
