
--> statement-breakpoint

-- Compressing the rows would take longer than deleting them.
ALTER TABLE pgdrain.archive_rows ALTER rows SET STORAGE EXTERNAL;
--> statement-breakpoint

-- The new tables take the grants of the pauses. The rows are users' data, so a role that could only watch sees only their size.
DO $$
DECLARE
  granted record;
BEGIN
  FOR granted IN
    SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role,
           bool_or(privilege_type = 'DELETE') OVER (PARTITION BY grantee) AS works
    FROM pg_class, aclexplode(relacl) WHERE oid = 'pgdrain.pauses'::regclass
  LOOP
    EXECUTE format('GRANT %s ON pgdrain.archives TO %s', granted.privilege_type, granted.role);
    IF granted.works THEN
      EXECUTE format('GRANT %s ON pgdrain.archive_rows TO %s', granted.privilege_type, granted.role);
    ELSIF granted.privilege_type = 'SELECT' THEN
      EXECUTE format('GRANT SELECT (archive_id, row_count, bytes) ON pgdrain.archive_rows TO %s', granted.role);
    END IF;
  END LOOP;
END $$;
