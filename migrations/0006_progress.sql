CREATE TABLE "pgdrain"."progress" (
	"work" text PRIMARY KEY NOT NULL,
	"sample" jsonb NOT NULL,
	"sampled_at" timestamp with time zone DEFAULT now() NOT NULL,
	"estimate" jsonb,
	"estimate_due_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint

-- A role that could work or watch before the upgrade can do so after it.
DO $$
DECLARE
  granted record;
BEGIN
  FOR granted IN
    SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
    FROM pg_class, aclexplode(relacl) WHERE oid = 'pgdrain.pauses'::regclass
  LOOP
    EXECUTE format('GRANT %s ON pgdrain.progress TO %s', granted.privilege_type, granted.role);
  END LOOP;
END $$;
