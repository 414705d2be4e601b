-- While this waits for the table, so does every application that enqueues.
SET LOCAL lock_timeout = '3s';--> statement-breakpoint
CREATE TABLE "pgdrain"."drain_keys" (
	"drain_id" bigint NOT NULL,
	"first" integer NOT NULL,
	"keys" jsonb NOT NULL,
	CONSTRAINT "drain_keys_drain_id_first_pk" PRIMARY KEY("drain_id","first")
);
--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ALTER COLUMN "parent_key" DROP NOT NULL;--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ADD COLUMN "bulk" jsonb;--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ADD COLUMN "skipped_by_key" jsonb DEFAULT '{}'::jsonb NOT NULL;--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ADD COLUMN "half_emptied" text;--> statement-breakpoint
ALTER TABLE "pgdrain"."drain_keys" ADD CONSTRAINT "drain_keys_drain_id_drains_id_fk" FOREIGN KEY ("drain_id") REFERENCES "pgdrain"."drains"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint

-- The only step that runs with our privileges. Anyone can call it, so it checks all that could harm others.
CREATE FUNCTION pgdrain.record_bulk_request(
  caller pgdrain.caller, parent regclass, columns text[], parts jsonb[], missing_keys integer, requester text, grace interval
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  job bigint;
BEGIN
  PERFORM pgdrain.require_privileges(caller, parent, columns);
  IF grace NOT BETWEEN '0' AND '100 years' THEN
    RAISE 'A delay of % is out of range. Give one between 0 and 100 years.', grace USING ERRCODE = 'invalid_parameter_value';
  END IF;
  INSERT INTO pgdrain.drains (parent_table, bulk, requested_by, delay)
  SELECT format('%I.%I', nspname, relname),
         jsonb_build_object('columns', columns, 'missingKeys', missing_keys,
                            'matchedRows', (SELECT coalesce(sum(jsonb_array_length(part)), 0) FROM unnest(parts) part)),
         coalesce(requester, session_user), grace
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = parent
  RETURNING id INTO STRICT job;
  INSERT INTO pgdrain.drain_keys (drain_id, first, keys)
  SELECT job, sum(jsonb_array_length(part)) OVER (ORDER BY n) - jsonb_array_length(part), part
  FROM unnest(parts) WITH ORDINALITY p (part, n);
  RETURN job;
END $$;
--> statement-breakpoint

-- Runs as the caller, and lists the rows that its transaction sees. A key without one is counted, and not kept.
CREATE FUNCTION pgdrain.request_bulk(name text, path text, keys jsonb, requester text, grace interval) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  parent regclass;
  key_index oid;
  columns text[];
  choices text;
  fault record;
  statement record;
  parts jsonb[];
  missing_keys integer;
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
                           ELSE 'pgdrain.canonical_text(p.%I)' END, attname), ', ' ORDER BY n) AS texts
  INTO statement FROM pgdrain.key_columns(key_index);

  -- In physical order, so that a batch's rows lie together. That takes more than the right to read the key's columns.
  EXECUTE format($query$
    WITH looked_up AS MATERIALIZED (
      SELECT found.* FROM (SELECT DISTINCT %s FROM jsonb_array_elements($1) key ORDER BY 1) given
      LEFT JOIN LATERAL (SELECT %s, jsonb_build_array(%s) AS key FROM %s p WHERE %s OFFSET 0) found ON true)
    SELECT ARRAY(SELECT jsonb_agg(key ORDER BY n)
                 FROM (SELECT key, row_number() OVER (ORDER BY leaf, place) - 1 AS n FROM looked_up WHERE key IS NOT NULL) numbered
                 GROUP BY n / 5000 ORDER BY n / 5000),
           (SELECT count(*) FROM looked_up WHERE key IS NULL)$query$,
    statement.given,
    CASE WHEN has_table_privilege(parent, 'SELECT') THEN 'p.tableoid AS leaf, p.ctid AS place' ELSE '0 AS leaf, 0 AS place' END,
    statement.texts, parent, statement.matches)
  INTO parts, missing_keys USING keys;
  RETURN pgdrain.record_bulk_request(current_user, parent, statement.columns, parts, missing_keys, requester, grace);
END $$;
--> statement-breakpoint

-- These run under the caller's search_path, by which the table's name is read.
CREATE FUNCTION pgdrain.enqueue_bulk("table" text, keys jsonb, requested_by text DEFAULT NULL, delay interval DEFAULT NULL)
RETURNS bigint LANGUAGE sql
RETURN pgdrain.request_bulk("table", pg_catalog.current_setting('search_path'), keys, requested_by, delay);
--> statement-breakpoint
-- array_agg of no rows is NULL. Under other settings the text of a float or an interval could name another row.
CREATE FUNCTION pgdrain.enqueue_bulk("table" text, keys anyarray, requested_by text DEFAULT NULL, delay interval DEFAULT NULL)
RETURNS bigint LANGUAGE sql SET extra_float_digits = 1 SET intervalstyle = postgres
AS $$ SELECT pgdrain.enqueue_bulk($1, coalesce(pg_catalog.to_jsonb($2), '[]'), $3, $4) $$;
--> statement-breakpoint

-- EXECUTE on enqueue stays the one grant that a producer needs: require_privileges asks for it.
GRANT EXECUTE ON FUNCTION pgdrain.enqueue_bulk(text, jsonb, text, interval), pgdrain.enqueue_bulk(text, anyarray, text, interval),
  pgdrain.request_bulk, pgdrain.record_bulk_request TO PUBLIC;
