-- While this waits for a table, so does every batch that archives.
SET LOCAL lock_timeout = '3s';
--> statement-breakpoint

-- In the order in which a batch locks them.
ALTER TABLE pgdrain.archive_rows ADD written_at timestamp with time zone, ADD marks text[];
--> statement-breakpoint
ALTER TABLE pgdrain.archives
  ADD emptied_tables text[] DEFAULT '{}' NOT NULL,
  ADD imported jsonb,
  DROP CONSTRAINT archives_status,
  ADD CONSTRAINT archives_status CHECK (status IN ('importing', 'kept', 'restoring', 'restored', 'dropped'));
--> statement-breakpoint

-- The server's own error for a value that it cannot print names neither the table nor the row.
CREATE FUNCTION pgdrain.too_large_to_archive(row_name text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'row % is too large to archive: the limit is 500 MB of bytea in a row. Save it yourself and delete it, or work without an archive', row_name
    USING ERRCODE = 'program_limit_exceeded';
END $$;
--> statement-breakpoint
GRANT EXECUTE ON FUNCTION pgdrain.too_large_to_archive TO PUBLIC;
