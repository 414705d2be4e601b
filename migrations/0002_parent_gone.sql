-- While this waits for the table, so does every application that enqueues.
SET LOCAL lock_timeout = '3s';--> statement-breakpoint
DROP INDEX "pgdrain"."drains_one_unfinished";--> statement-breakpoint
ALTER TABLE "pgdrain"."drains" ADD COLUMN "is_parent_gone" boolean DEFAULT false NOT NULL;--> statement-breakpoint
UPDATE pgdrain.drains SET is_parent_gone = true WHERE NOT state ? 'descent';--> statement-breakpoint
CREATE UNIQUE INDEX "drains_one_unfinished" ON "pgdrain"."drains" USING btree ("parent_table","parent_key") WHERE finished_at IS NULL AND NOT is_parent_gone;--> statement-breakpoint

CREATE OR REPLACE FUNCTION pgdrain.request(name text, path text, key jsonb, requester text, grace interval) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  parent regclass := pgdrain.find_table(name, path);
  keys jsonb;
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

  -- Without a primary key any unique one names a row. None comes first, since a restore or REINDEX reorders them.
  SELECT jsonb_agg(DISTINCT to_jsonb(ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = parent AND attnum = ANY (indkey[0:indnkeyatts - 1]) ORDER BY attnum)))
  INTO keys FROM pg_index
  WHERE indrelid = parent AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
    AND indisprimary = EXISTS (SELECT FROM pg_index WHERE indrelid = parent AND indisprimary AND indisvalid);
  IF keys IS NULL THEN
    RAISE '% has no key to name a row by. Add a primary key or a unique constraint.', parent USING ERRCODE = 'invalid_parameter_value';
  END IF;

  IF jsonb_typeof(key) IS DISTINCT FROM 'object' THEN
    columns := ARRAY(SELECT k ->> 0 FROM jsonb_array_elements(keys) k WHERE jsonb_array_length(k) = 1);
    key := jsonb_build_object(CASE cardinality(columns) WHEN 1 THEN columns[1] ELSE '' END, key);
  END IF;
  columns := ARRAY(SELECT jsonb_object_keys(key));
  IF NOT EXISTS (SELECT FROM jsonb_array_elements(keys) k WHERE k @> to_jsonb(columns) AND k <@ to_jsonb(columns))
    OR EXISTS (SELECT FROM unnest(columns) c WHERE jsonb_typeof(key -> c) NOT IN ('string', 'number', 'boolean'))
  THEN
    RAISE 'The key of % is %. Give a value for exactly that, by column unless only one can be meant.', parent,
      (SELECT string_agg(format('(%s)', array_to_string(ARRAY(SELECT jsonb_array_elements_text(k)), ', ')), ' or ')
       FROM jsonb_array_elements(keys) k)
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
    -- Naming no index lets a later migration replace it under calls that are waiting.
    ON CONFLICT DO NOTHING RETURNING id INTO drain_id;
    IF drain_id IS NULL THEN
      SELECT id INTO drain_id FROM pgdrain.drains
      WHERE parent_table = name AND parent_key = canonical AND finished_at IS NULL AND NOT is_parent_gone;
    END IF;
  END LOOP;
  RETURN drain_id;
END $$;
