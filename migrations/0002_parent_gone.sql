-- While this waits for the table, so does every application that enqueues.
SET LOCAL lock_timeout = '3s';--> statement-breakpoint
DROP INDEX "pgdrain"."drains_one_unfinished";--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ADD COLUMN "is_parent_gone" boolean DEFAULT false NOT NULL;--> statement-breakpoint
UPDATE pgdrain.drains SET is_parent_gone = true WHERE NOT state ? 'descent';--> statement-breakpoint
CREATE UNIQUE INDEX "drains_one_unfinished" ON "pgdrain"."drains" USING btree ("parent_table","parent_key") WHERE finished_at IS NULL AND NOT is_parent_gone;--> statement-breakpoint

-- As before, but for the two conditions on is_parent_gone.
CREATE OR REPLACE FUNCTION pgdrain.request(name text, path text, key jsonb, requester text, grace interval) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  parent regclass := pgdrain.find_table(name, path);
  columns text[];
  part record;
  value text;
  canonical jsonb := '{}';
  drain_id bigint;
BEGIN
  -- Workers admit requests in bulk, so one due time out of range would hold up all the others.
  IF grace NOT BETWEEN '0' AND '100 years' THEN
    RAISE 'A delay of % is out of range. Give one between 0 and 100 years.', grace USING ERRCODE = 'invalid_parameter_value';
  END IF;
  IF parent IS NULL THEN
    RAISE 'There is no table %. Check the name, its schema and the database.', name USING ERRCODE = 'undefined_table';
  ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = parent AND relkind IN ('r', 'p') AND relpersistence <> 't') THEN
    RAISE '% is not a table. Name the table that holds the rows.', parent USING ERRCODE = 'wrong_object_type';
  END IF;

  SELECT ARRAY(SELECT attname FROM generate_series(0, indnkeyatts - 1) n
               JOIN pg_attribute ON attrelid = parent AND attnum = indkey[n] ORDER BY n) INTO columns
  FROM pg_index WHERE indrelid = parent AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
  ORDER BY indisprimary DESC, indexrelid LIMIT 1;
  IF columns IS NULL THEN
    RAISE '% has no key to name a row by. Add a primary key or a unique constraint.', parent USING ERRCODE = 'invalid_parameter_value';
  END IF;

  IF jsonb_typeof(key) IS DISTINCT FROM 'object' THEN key := jsonb_build_object(columns[1], key); END IF;
  IF key - columns <> '{}' OR EXISTS (
    SELECT FROM unnest(columns) c WHERE coalesce(jsonb_typeof(key -> c), 'null') NOT IN ('string', 'number', 'boolean'))
  THEN
    RAISE 'The key of % is (%). Give a value for exactly that.', parent, array_to_string(columns, ', ')
      USING ERRCODE = 'invalid_parameter_value';
  END IF;

  FOR part IN
    WITH RECURSIVE types AS (
      SELECT attname, atttypid AS type FROM pg_attribute WHERE attrelid = parent AND attname = ANY (columns)
      UNION ALL SELECT attname, typbasetype FROM types JOIN pg_type ON oid = type AND typtype = 'd')
    SELECT attname, format_type(oid, -1) AS type, typname, typtype IN ('b', 'e') AND typcategory <> 'A' AS is_simple
    FROM types JOIN pg_type ON oid = type AND typtype <> 'd'
  LOOP
    value := key ->> part.attname;
    -- Parsing an array or a record could run a domain's check, which is someone else's code, with our privileges.
    IF part.is_simple THEN EXECUTE format('SELECT pgdrain.canonical_text(%L::%s)', value, part.type) INTO value; END IF;
    -- These types print equal values in more than one way.
    CASE part.typname
      WHEN 'numeric' THEN value := trim_scale(value::numeric);
      WHEN 'bpchar' THEN value := rtrim(value);
      WHEN 'citext' THEN value := lower(value);
      ELSE NULL;
    END CASE;
    canonical := canonical || jsonb_build_object(part.attname, value);
  END LOOP;

  name := (SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = parent);
  -- The unfinished drain that the INSERT runs into can finish before the SELECT looks for it.
  WHILE drain_id IS NULL LOOP
    INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by, delay)
    VALUES (name, canonical, coalesce(requester, session_user), grace)
    ON CONFLICT (parent_table, parent_key) WHERE finished_at IS NULL AND NOT is_parent_gone DO NOTHING
    RETURNING id INTO drain_id;
    IF drain_id IS NULL THEN
      SELECT id INTO drain_id FROM pgdrain.drains
      WHERE parent_table = name AND parent_key = canonical AND finished_at IS NULL AND NOT is_parent_gone;
    END IF;
  END LOOP;
  RETURN drain_id;
END $$;
