CREATE TABLE "pgdrain"."archive_rows" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "pgdrain"."archive_rows_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"archive_id" bigint NOT NULL,
	"batch" integer,
	"shape" jsonb NOT NULL,
	"row_count" integer NOT NULL,
	"bytes" bigint NOT NULL,
	"short_values" text[] NOT NULL,
	"long_values" text[] NOT NULL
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
--> statement-breakpoint

-- Compressing the rows would take longer than deleting them.
ALTER TABLE pgdrain.archive_rows ALTER short_values SET STORAGE EXTERNAL, ALTER long_values SET STORAGE EXTERNAL;
--> statement-breakpoint

-- A role that could work or watch before the upgrade can do so after it: each table since 0004 takes the grants of an older one.
-- Archived rows are users' data, so a role that could only watch sees only their size.
DO $$
DECLARE
  granted record;
BEGIN
  FOR granted IN
    SELECT name, privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role,
           bool_or(privilege_type = 'DELETE') OVER (PARTITION BY name, grantee) AS works
    FROM (VALUES ('throttle', 'pauses'), ('workers', 'pauses'), ('drain_keys', 'drains'), ('progress', 'pauses'),
                 ('archives', 'pauses'), ('archive_rows', 'pauses')) added (name, older)
    JOIN pg_class ON oid = ('pgdrain.' || older)::regclass, aclexplode(relacl)
  LOOP
    IF granted.works OR granted.name <> 'archive_rows' THEN
      EXECUTE format('GRANT %s ON pgdrain.%I TO %s', granted.privilege_type, granted.name, granted.role);
    ELSIF granted.privilege_type = 'SELECT' THEN
      EXECUTE format('GRANT SELECT (archive_id, row_count, bytes) ON pgdrain.archive_rows TO %s', granted.role);
    END IF;
  END LOOP;
END $$;
