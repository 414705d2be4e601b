-- While this waits for a table, so does every application that enqueues.
SET LOCAL lock_timeout = '3s';
--> statement-breakpoint
ALTER TABLE pgdrain.drains ADD COLUMN superseded_by bigint, ADD COLUMN request jsonb,
  ADD COLUMN pause_reason text, ADD COLUMN paused_until timestamptz;
--> statement-breakpoint
ALTER TABLE pgdrain.runs ADD COLUMN superseded_by bigint, ADD COLUMN bare_table text,
  ADD COLUMN table_schema text DEFAULT '' NOT NULL;
--> statement-breakpoint
ALTER TABLE pgdrain.pauses ADD COLUMN reason text, ADD COLUMN until timestamptz;
--> statement-breakpoint
ALTER TABLE pgdrain.throttle ADD COLUMN retention_lead double precision DEFAULT 0 NOT NULL;
--> statement-breakpoint
CREATE INDEX drains_superseded ON pgdrain.drains (superseded_by) WHERE superseded_by IS NOT NULL;
--> statement-breakpoint
DROP INDEX pgdrain.drains_one_unfinished, pgdrain.runs_one_unfinished, pgdrain.runs_one_in_foreground;
--> statement-breakpoint
CREATE UNIQUE INDEX runs_one_in_queue ON pgdrain.runs (policy, table_schema) WHERE finished_at IS NULL AND foreground IS NULL;
--> statement-breakpoint
CREATE TABLE pgdrain.row_versions (
  drain_id bigint NOT NULL CONSTRAINT row_versions_drain_id_drains_id_fk REFERENCES pgdrain.drains ON DELETE CASCADE,
  and_older boolean NOT NULL,
  writer bigint NOT NULL,
  CONSTRAINT row_versions_drain_id_and_older_writer_pk PRIMARY KEY (drain_id, and_older, writer)
);
--> statement-breakpoint

-- Earlier releases noted no version. Where the request's own transaction, or that of its latest batch, is still the one
-- that wrote its record, a row that is no newer must be the one that was meant.
INSERT INTO pgdrain.row_versions
SELECT id, true, xmin::text::bigint FROM pgdrain.drains
WHERE finished_at IS NULL AND bulk IS NULL AND (due_at IS NULL AND attempt = 0 OR status = 'running' AND batches > 0)
UNION ALL SELECT drain_id, true, xmin::text::bigint FROM pgdrain.drain_keys WHERE first = 0;
--> statement-breakpoint

-- 0.1 left it to a worker to look for a request's row. One that is missing now must not be taken when it appears.
DO $$
DECLARE
  unseen record;
  is_there boolean;
BEGIN
  SET LOCAL row_security = off;
  FOR unseen IN
    SELECT id, parent_table, (SELECT string_agg(format('%I = %L', key, value), ' AND ') FROM jsonb_each_text(parent_key)) AS matches
    FROM pgdrain.drains WHERE finished_at IS NULL AND due_at IS NULL AND bulk IS NULL AND NOT (may_be_gone OR is_parent_gone)
  LOOP
    BEGIN
      EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %s)', unseen.parent_table, unseen.matches) INTO is_there;
      UPDATE pgdrain.drains SET may_be_gone = is_there, is_parent_gone = NOT is_there WHERE id = unseen.id;
    -- The drain's own first slice says what is wrong.
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR data_exception THEN NULL;
    END;
  END LOOP;
END $$;
--> statement-breakpoint

-- 0.1 noted only in the record that the parent has gone.
UPDATE pgdrain.drains SET state = state || '{"isParentGone": true}'
WHERE is_parent_gone AND foreground IS NULL AND bulk IS NULL AND NOT state ? 'isParentGone';
--> statement-breakpoint

-- 0.2 gave foreground work an end from its start, and kept its request in `state`. A drain that was superseded while its
-- process might be alive had only the error.
UPDATE pgdrain.drains SET request = state, state = NULL, dispatched = true,
  status = CASE error ->> 'code' WHEN 'superseded' THEN 'cancelled' ELSE status END,
  finished_at = CASE WHEN status NOT IN ('running', 'paused') OR error IS NOT NULL THEN finished_at END
WHERE foreground IS NOT NULL;
--> statement-breakpoint
UPDATE pgdrain.drains SET superseded_by = substring(error ->> 'message' FROM '^Drain ([0-9]+) ')::bigint
WHERE error ->> 'code' = 'superseded';
--> statement-breakpoint
UPDATE pgdrain.drains SET superseded_by = repeated.by, is_half_done = false
FROM (SELECT older.id, min(newer.id) AS by FROM pgdrain.drains older JOIN pgdrain.drains newer USING (parent_table, request)
      WHERE older.error ->> 'code' = 'interrupted' AND newer.status = 'completed' AND newer.id > older.id
        AND coalesce(newer.parent_key, 'null') = coalesce(older.parent_key, 'null')
        AND NOT EXISTS (SELECT FROM pgdrain.archives WHERE drain_id = older.id AND archives.status = 'restored')
      GROUP BY 1) repeated
WHERE drains.id = repeated.id;
--> statement-breakpoint

-- A foreground run of 0.2 wrote its phases only as it ended. One that has not ended stops at its next batch.
UPDATE pgdrain.runs SET phase = '{"step": 0, "name": "expire"}' WHERE foreground IS NOT NULL AND frozen IS NULL;
--> statement-breakpoint
UPDATE pgdrain.runs SET status = 'failed', attempt = attempt + 1,
  error = '{"code": "process_lost", "message": "It had not ended when pg-drain was upgraded. Run the same command again to finish."}'
WHERE foreground IS NOT NULL AND status = 'running';
--> statement-breakpoint
UPDATE pgdrain.runs SET status = 'cancelled' WHERE error ->> 'code' = 'interrupted';
--> statement-breakpoint
CREATE UNIQUE INDEX runs_one_running ON pgdrain.runs (policy, table_schema) WHERE status = 'running';
--> statement-breakpoint
CREATE UNIQUE INDEX drains_one_unfinished ON pgdrain.drains (parent_table, parent_key)
WHERE finished_at IS NULL AND NOT is_parent_gone AND foreground IS NULL;
--> statement-breakpoint
ALTER TABLE pgdrain.drains DROP CONSTRAINT drains_foreground_not_queued;
--> statement-breakpoint

-- How a drain or a run stands. Nobody is left to note that a process was killed, so its lease tells.
CREATE FUNCTION pgdrain.status_of(status text, alive_until timestamptz) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN status = 'running' AND alive_until <= pg_catalog.statement_timestamp() THEN 'failed' ELSE status END;
--> statement-breakpoint

-- The schema in which this session finds a table.
CREATE FUNCTION pgdrain.schema_of(name text) RETURNS text LANGUAGE sql STABLE STRICT
RETURN (SELECT nspname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = pg_catalog.to_regclass(name)::oid);
--> statement-breakpoint

-- The guard of a request whose key could pass to another row: `writer` is the row's xmin. A version that the batch itself
-- has written, as a counter's trigger does, is noted for the next one. The batch has checked and locked the row by then.
CREATE FUNCTION pgdrain.is_requested_row(drain bigint, writer xid) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  -- An xid wraps around: of two, the later is less than half the circle ahead.
  circle CONSTANT bigint := 4294967296;
  given bigint := writer::text;
  own bigint := pg_current_xact_id_if_assigned()::text;
  ahead bigint := (given - own) & (circle - 1);
BEGIN
  IF EXISTS (SELECT FROM pgdrain.row_versions v WHERE drain_id = drain AND NOT and_older AND v.writer = given)
    OR EXISTS (SELECT FROM pgdrain.row_versions v WHERE drain_id = drain AND and_older AND (v.writer - given) & (circle - 1) < circle / 2)
  THEN
    RETURN true;
  END IF;
  -- Only its own transaction, or a subtransaction of that, can see a row whose writer is in progress.
  IF (CASE WHEN ahead < circle / 2 THEN pg_xact_status((own + ahead)::text::xid8) END) IS DISTINCT FROM 'in progress' THEN
    RETURN false;
  END IF;
  INSERT INTO pgdrain.row_versions VALUES (drain, false, given);
  RETURN true;
END $$;
--> statement-breakpoint

-- How a request reads the xmin of table p. A grant on the key's columns alone does not cover it.
CREATE FUNCTION pgdrain.writer_column(parent regclass) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN pg_catalog.has_column_privilege(parent, 'xmin', 'SELECT') THEN 'p.xmin' ELSE 'NULL::xid' END;
--> statement-breakpoint

-- Runs with our privileges. Anyone can call it, so it asks for those that it takes to request the same rows.
-- For a writer that the caller could not read, its own transaction stands in, with all older ones.
CREATE FUNCTION pgdrain.record_versions(caller pgdrain.caller, drain bigint, writers xid[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
  PERFORM pgdrain.require_privileges(caller, c.oid, ARRAY(
    SELECT jsonb_object_keys(parent_key) UNION ALL SELECT jsonb_array_elements_text(bulk -> 'columns')))
  FROM pgdrain.drains, parse_ident(parent_table) part, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE id = drain AND nspname = part[1]::name AND relname = part[2]::name;
  INSERT INTO pgdrain.row_versions
  SELECT drain, writer IS NULL, coalesce(writer::text::bigint, pg_current_xact_id()::text::bigint & 4294967295)
  FROM unnest(writers) writer WHERE FOUND ON CONFLICT DO NOTHING;
END $$;
--> statement-breakpoint

-- As before, and notes which version of the row is meant.
CREATE OR REPLACE FUNCTION pgdrain.request(name text, path text, key jsonb, requester text, grace interval) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET quote_all_identifiers = off AS $$
DECLARE
  size bigint := CASE jsonb_typeof(key) WHEN 'object' THEN (SELECT sum(octet_length(v)) FROM jsonb_each_text(key) e (c, v))
                 ELSE octet_length(key #>> '{}') END;
  parent regclass;
  key_index oid;
  columns text[];
  choices text;
  part record;
  value text;
  canonical jsonb := '{}';
  matches text[];
  can_pass_on boolean := false;
  writers xid[];
  drain_id bigint;
BEGIN
  IF size > 8192 THEN
    RAISE 'A key of % bytes is past the limit of 8192. Pass the row''s key, not its contents.', size
      USING ERRCODE = 'invalid_parameter_value';
  END IF;
  SELECT * INTO parent, key_index, columns, choices FROM pgdrain.resolve_key(name, path, coalesce(key, 'null'));
  IF key_index IS NOT NULL AND jsonb_typeof(key) IS DISTINCT FROM 'object' THEN
    key := jsonb_build_object(columns[1], key);
  END IF;
  IF key_index IS NULL OR EXISTS (SELECT FROM unnest(columns) c WHERE jsonb_typeof(key -> c) NOT IN ('string', 'number', 'boolean')) THEN
    RAISE 'The key of % is %. Give a value for each column of one key, and name the columns if there are several.', parent, choices
      USING ERRCODE = 'invalid_parameter_value';
  END IF;
  PERFORM pgdrain.require_privileges(current_user, parent, columns);

  FOR part IN SELECT * FROM pgdrain.key_columns(key_index) LOOP
    value := key ->> part.attname;
    IF part.is_simple THEN EXECUTE format('SELECT pgdrain.canonical_text(%L::%s)', value, part.type) INTO value; END IF;
    -- These types print equal values in more than one way.
    CASE part.typname
      WHEN 'numeric' THEN value := trim_scale(value::numeric);
      WHEN 'bpchar' THEN value := rtrim(value);
      WHEN 'citext' THEN value := lower(value);
      ELSE NULL;
    END CASE;
    canonical := canonical || jsonb_build_object(part.attname, value);
    matches := matches || format('%I::%s %s %L::%2$s%5$s', part.attname, part.type, part.equals, value, part.collate_clause);
    can_pass_on := can_pass_on OR part.typname NOT IN ('int2', 'int4', 'int8', 'uuid');
  END LOOP;

  EXECUTE format('SELECT array_agg(%s) FROM %s p WHERE %s', pgdrain.writer_column(parent), parent, array_to_string(matches, ' AND '))
  INTO writers;
  drain_id := pgdrain.record_request(current_user, parent, canonical, writers IS NOT NULL, requester, grace);
  IF can_pass_on THEN PERFORM pgdrain.record_versions(current_user, drain_id, writers); END IF;
  RETURN drain_id;
END $$;
--> statement-breakpoint

CREATE OR REPLACE FUNCTION pgdrain.request_bulk(name text, path text, keys jsonb, requester text, grace interval) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET quote_all_identifiers = off AS $$
DECLARE
  parent regclass;
  key_index oid;
  columns text[];
  choices text;
  fault record;
  statement record;
  parts jsonb[];
  missing_keys integer;
  writers xid[];
  job bigint;
BEGIN
  IF jsonb_typeof(keys) IS DISTINCT FROM 'array' THEN
    RAISE 'The keys are not an array. Give one with a key for each row.' USING ERRCODE = 'invalid_parameter_value';
  ELSIF jsonb_array_length(keys) > 5000000 THEN
    RAISE 'That is past one job''s limit of 5,000,000 keys. Split it into several.' USING ERRCODE = 'invalid_parameter_value';
  END IF;
  -- The first key says which of the table's keys is meant.
  SELECT * INTO parent, key_index, columns, choices FROM pgdrain.resolve_key(name, path, keys -> 0);

  SELECT n, size INTO fault FROM (
    -- Most keys are one short value, which needs no closer look.
    SELECT * FROM jsonb_array_elements(keys) WITH ORDINALITY e (key, n)
    WHERE key_index IS NULL OR cardinality(columns) > 1 OR jsonb_typeof(key) NOT IN ('string', 'number')
       OR octet_length(key #>> '{}') > 8192) e, LATERAL (
    SELECT sum(octet_length(value #>> '{}')) AS size, bool_and(jsonb_typeof(value) IN ('string', 'number', 'boolean')) AS is_whole
    FROM unnest(columns) c, coalesce(key -> c, CASE cardinality(columns) WHEN 1 THEN key END, 'null') value) whole
  WHERE key_index IS NULL OR size > 8192 OR NOT is_whole OR CASE jsonb_typeof(key) WHEN 'object' THEN key - columns <> '{}' END
  LIMIT 1;
  IF fault.size > 8192 THEN
    RAISE 'Key % has % bytes, which is past the limit of 8192. Pass the row''s key, not its contents.', fault.n, fault.size
      USING ERRCODE = 'invalid_parameter_value';
  ELSIF FOUND THEN
    RAISE 'Key % does not fit: the key of % is %. Give a value for each column of one key, and name the columns if there are several.', fault.n, parent, choices
      USING ERRCODE = 'invalid_parameter_value';
  END IF;
  PERFORM pgdrain.require_privileges(current_user, parent, columns);

  SELECT array_agg(attname::text ORDER BY n) AS columns,
         string_agg(format('coalesce(key ->> %L, key #>> ''{}'')::%s%s AS k%s', attname, type, collate_clause, n), ', ') AS given,
         string_agg(format('p.%I::%s %s given.k%s%s', attname, type, equals, n, collate_clause), ' AND ') AS matches,
         -- These types print the same under any settings.
         string_agg(format(CASE WHEN typname IN ('int2', 'int4', 'int8', 'uuid', 'text', 'varchar') THEN 'p.%I::text'
                           ELSE 'pgdrain.canonical_text(p.%I)' END, attname), ', ' ORDER BY n) AS texts,
         bool_or(typname NOT IN ('int2', 'int4', 'int8', 'uuid')) AS can_pass_on
  INTO statement FROM pgdrain.key_columns(key_index);

  -- In physical order, so that a batch's rows lie together. That takes more than the right to read the key's columns.
  EXECUTE format($query$
    WITH looked_up AS MATERIALIZED (
      SELECT found.* FROM (SELECT DISTINCT %s FROM jsonb_array_elements($1) key ORDER BY 1) given
      LEFT JOIN LATERAL (SELECT %s, %s AS writer, jsonb_build_array(%s) AS key FROM %s p WHERE %s OFFSET 0) found ON true)
    SELECT ARRAY(SELECT jsonb_agg(key ORDER BY n)
                 FROM (SELECT key, row_number() OVER (ORDER BY leaf, place) - 1 AS n FROM looked_up WHERE key IS NOT NULL) numbered
                 GROUP BY n / 5000 ORDER BY n / 5000),
           (SELECT count(*) FROM looked_up WHERE key IS NULL),
           ARRAY(SELECT DISTINCT writer FROM looked_up WHERE key IS NOT NULL AND $2)$query$,
    statement.given,
    CASE WHEN has_table_privilege(parent, 'SELECT') THEN 'p.tableoid AS leaf, p.ctid AS place' ELSE '0 AS leaf, 0 AS place' END,
    pgdrain.writer_column(parent), statement.texts, parent, statement.matches)
  INTO parts, missing_keys, writers USING keys, statement.can_pass_on;
  job := pgdrain.record_bulk_request(current_user, parent, statement.columns, parts, missing_keys, requester, grace);
  PERFORM pgdrain.record_versions(current_user, job, writers);
  RETURN job;
END $$;
--> statement-breakpoint

-- As before, and a request does not join a drain in the foreground.
CREATE OR REPLACE FUNCTION pgdrain.record_request(
  caller pgdrain.caller, parent regclass, key jsonb, row_exists boolean, requester text, grace interval
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
-- A scan that was planned while the table was empty would be kept all through a burst.
SET enable_seqscan = off SET quote_all_identifiers = off AS $$
DECLARE
  name text := (SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = parent);
  drain_id bigint;
BEGIN
  PERFORM pgdrain.require_privileges(caller, parent, ARRAY(SELECT jsonb_object_keys(key)));
  -- Workers admit requests in bulk, so one due time out of range would hold up all the others.
  IF grace NOT BETWEEN '0' AND '100 years' THEN
    RAISE 'A delay of % is out of range. Give one between 0 and 100 years.', grace USING ERRCODE = 'invalid_parameter_value';
  END IF;

  -- The INSERT can run into a drain that the SELECT did not see, and that drain can finish before the next look.
  LOOP
    SELECT id INTO drain_id FROM pgdrain.drains
    WHERE parent_table = name AND parent_key = key AND finished_at IS NULL AND NOT is_parent_gone AND foreground IS NULL;
    EXIT WHEN FOUND;
    INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by, delay, may_be_gone, is_parent_gone)
    VALUES (name, key, coalesce(requester, session_user), grace, row_exists, NOT row_exists)
    -- Naming no index lets a later migration replace it under calls that are waiting.
    ON CONFLICT DO NOTHING RETURNING id INTO drain_id;
    EXIT WHEN FOUND;
  END LOOP;
  RETURN drain_id;
END $$;
--> statement-breakpoint

-- Under this setting a request would spell its table as no worker does.
ALTER FUNCTION pgdrain.record_bulk_request SET quote_all_identifiers = off;
--> statement-breakpoint
ALTER FUNCTION pgdrain.add_tallies SET search_path = pg_catalog, pg_temp;
--> statement-breakpoint

-- As before, and a pause may have an end.
CREATE OR REPLACE FUNCTION pgdrain.may_commit(policy text) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM pg_advisory_xact_lock_shared(hashtext('pgdrain'), 1);
  RETURN NOT EXISTS (SELECT FROM pgdrain.pauses WHERE scope IN ('*', policy) AND (until <= clock_timestamp()) IS NOT TRUE);
END $$;
--> statement-breakpoint

CREATE FUNCTION pgdrain.refuse_ambiguous(name text, schemas text[]) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RAISE 'Schemas % each have a table %, and this connection does not say which is meant. Write %.%, or set its search_path.',
    array_to_string(schemas[1:3], ' and '), name, schemas[1], name USING ERRCODE = 'ambiguous_alias';
END $$;
--> statement-breakpoint

-- The search path by which a request's table is read. The server never sees the ?schema= of a URL, so a bare name that
-- several schemas have is refused unless the path was set for this role, database or session.
CREATE FUNCTION pgdrain.path_for(name text) RETURNS text LANGUAGE sql
RETURN coalesce((
  SELECT CASE WHEN (SELECT source FROM pg_settings s WHERE s.name = 'search_path') IN ('default', 'configuration file', 'command line')
         THEN pgdrain.refuse_ambiguous(name, array_agg(quote_ident(nspname) ORDER BY other.oid <> meant.oid, nspname)) END
  FROM pg_class meant JOIN pg_class other USING (relname) JOIN pg_namespace n ON n.oid = other.relnamespace
  WHERE meant.oid = (SELECT CASE WHEN name ~ '^[[:space:]]*("([^"]|"")+"|[^".[:space:]]+)[[:space:]]*$' THEN to_regclass(name)::oid END)
    AND (other.oid = meant.oid OR other.relkind IN ('r', 'p') AND nspname !~ '^(pg_|information_schema$|pgdrain$|pgdrain_boss$)')
  HAVING count(*) > 1), current_setting('search_path'));
--> statement-breakpoint

CREATE OR REPLACE FUNCTION pgdrain.enqueue("table" text, key text) RETURNS bigint LANGUAGE sql
RETURN pgdrain.request("table", pgdrain.path_for("table"), to_jsonb(key), NULL, NULL);
--> statement-breakpoint
CREATE OR REPLACE FUNCTION pgdrain.enqueue("table" text, key jsonb) RETURNS bigint LANGUAGE sql
RETURN pgdrain.request("table", pgdrain.path_for("table"), key, NULL, NULL);
--> statement-breakpoint
CREATE OR REPLACE FUNCTION pgdrain.enqueue("table" text, key text, requested_by text, delay interval DEFAULT NULL) RETURNS bigint
LANGUAGE sql RETURN pgdrain.request("table", pgdrain.path_for("table"), to_jsonb(key), requested_by, delay);
--> statement-breakpoint
CREATE OR REPLACE FUNCTION pgdrain.enqueue("table" text, key jsonb, requested_by text, delay interval DEFAULT NULL) RETURNS bigint
LANGUAGE sql RETURN pgdrain.request("table", pgdrain.path_for("table"), key, requested_by, delay);
--> statement-breakpoint
CREATE OR REPLACE FUNCTION pgdrain.enqueue_bulk("table" text, keys jsonb, requested_by text DEFAULT NULL, delay interval DEFAULT NULL)
RETURNS bigint LANGUAGE sql RETURN pgdrain.request_bulk("table", pgdrain.path_for("table"), keys, requested_by, delay);
--> statement-breakpoint

GRANT EXECUTE ON FUNCTION pgdrain.status_of, pgdrain.schema_of, pgdrain.is_requested_row, pgdrain.writer_column,
  pgdrain.record_versions, pgdrain.refuse_ambiguous, pgdrain.path_for TO PUBLIC;
--> statement-breakpoint

-- Whoever could work on a job's keys can do so on its versions.
DO $$
DECLARE
  acl record;
BEGIN
  FOR acl IN SELECT * FROM aclexplode((SELECT relacl FROM pg_class WHERE oid = 'pgdrain.drain_keys'::regclass)) LOOP
    EXECUTE format('GRANT %s ON pgdrain.row_versions TO %s', acl.privilege_type, coalesce(nullif(acl.grantee, 0)::regrole::text, 'PUBLIC'));
  END LOOP;
END $$;
--> statement-breakpoint

-- A worker of an earlier release knows nothing of what now keeps a row. Its slice commits no further batch, and its
-- queues go, so that it gets no other. Workers of this release find the work that has lost its job.
UPDATE pgdrain.drains SET attempt = attempt + 1 WHERE status = 'running' AND foreground IS NULL;
--> statement-breakpoint
UPDATE pgdrain.tasks SET attempt = attempt + 1;
--> statement-breakpoint
DO $$
BEGIN
  IF to_regclass('pgdrain_boss.queue') IS NOT NULL THEN
    PERFORM pgdrain_boss.delete_queue(name) FROM pgdrain_boss.queue
    WHERE name IN ('drain', 'retention-run', 'retention-range', 'vacuum', 'hook');
  END IF;
END $$;
