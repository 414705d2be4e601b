-- While this waits for the table, so does every application that enqueues.
SET LOCAL lock_timeout = '3s';--> statement-breakpoint
DROP INDEX "pgdrain"."drains_by_end";--> statement-breakpoint
CREATE INDEX "drains_by_end" ON "pgdrain"."drains" USING btree ("finished_at") WHERE finished_at IS NOT NULL;--> statement-breakpoint

-- Requests whose row a worker looked for and did not find must not take one that comes later.
UPDATE pgdrain.drains SET is_parent_gone = true
WHERE due_at IS NOT NULL AND NOT may_be_gone AND state IS NULL AND status <> 'completed'
  AND coalesce(error ->> 'code', '') NOT IN ('missing_grant', 'row_security');
--> statement-breakpoint

-- A SECURITY DEFINER function cannot see who called it. An argument of this type is checked before the role changes,
-- so it names the caller and cannot name anyone else.
CREATE DOMAIN pgdrain.caller AS name CHECK (VALUE = current_user);
--> statement-breakpoint

-- The worker deletes with its own privileges, so a request must come from a role that could delete the row itself.
CREATE FUNCTION pgdrain.require_privileges(caller name, parent regclass, columns text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  wrapper CONSTANT text := 'call pgdrain.enqueue from a SECURITY DEFINER function that decides which rows it may request';
BEGIN
  IF NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'pgdrain'::regnamespace AND proname = 'enqueue'
                 AND has_function_privilege(caller, oid, 'EXECUTE'))
  THEN
    RAISE 'permission denied for function enqueue' USING ERRCODE = 'insufficient_privilege';
  ELSIF (has_table_privilege(caller, parent, 'DELETE')
         AND (SELECT bool_and(has_column_privilege(caller, parent, c, 'SELECT')) FROM unnest(columns) c)) IS NOT TRUE
  THEN
    RAISE 'Role % may not read and delete from %. Grant it SELECT and DELETE there, or %.', caller, parent, wrapper
      USING ERRCODE = 'insufficient_privilege';
  ELSIF EXISTS (SELECT FROM pg_class c, pg_roles WHERE c.oid = parent AND rolname = caller AND relrowsecurity
                AND NOT (rolsuper OR rolbypassrls) AND (relforcerowsecurity OR NOT pg_has_role(caller, relowner, 'USAGE')))
  THEN
    RAISE 'Role % is under row security on %, which a drain does not apply. Instead, %.', caller, parent, wrapper
      USING ERRCODE = 'insufficient_privilege';
  END IF;
END $$;
--> statement-breakpoint

-- The only step that runs with our privileges. Anyone can call it, so it checks all that could harm others.
CREATE FUNCTION pgdrain.record_request(
  caller pgdrain.caller, parent regclass, key jsonb, row_exists boolean, requester text, grace interval
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
-- A scan that was planned while the table was empty would be kept all through a burst.
SET enable_seqscan = off AS $$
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
    WHERE parent_table = name AND parent_key = key AND finished_at IS NULL AND NOT is_parent_gone;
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

-- Finds a request's table, and the unique index whose columns `key` gives; with a NULL key, any. If there is no such
-- index, key_index is NULL. `choices` lists the table's keys, for a message.
CREATE FUNCTION pgdrain.resolve_key(
  name text, path text, key jsonb, OUT parent regclass, OUT key_index oid, OUT columns text[], OUT choices text
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  keys jsonb;
BEGIN
  parent := pgdrain.find_table(name, path);
  IF parent IS NULL THEN
    RAISE 'There is no table %. Check the name, its schema and the database.', left(name, 300) USING ERRCODE = 'undefined_table';
  ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = parent AND relkind IN ('r', 'p') AND relpersistence <> 't') THEN
    RAISE '% is not a table. Name the table that holds the rows.', parent USING ERRCODE = 'wrong_object_type';
  END IF;

  -- Without a primary key any unique one names a row. None comes first, since a restore or REINDEX reorders them.
  SELECT jsonb_object_agg(indexrelid, names), string_agg(DISTINCT format('(%s)', array_to_string(names, ', ')), ' or ')
  INTO keys, choices FROM pg_index, LATERAL (SELECT ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = parent AND attnum = ANY (indkey[0:indnkeyatts - 1]) ORDER BY attnum)) k (names)
  WHERE indrelid = parent AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
    AND indisprimary = EXISTS (SELECT FROM pg_index WHERE indrelid = parent AND indisprimary AND indisvalid);
  IF keys IS NULL THEN
    RAISE '% has no key to name a row by. Add a primary key or a unique constraint.', parent USING ERRCODE = 'invalid_parameter_value';
  END IF;

  columns := CASE
    WHEN key IS NULL THEN ARRAY(SELECT jsonb_array_elements_text((SELECT k FROM jsonb_each(keys) e (id, k) LIMIT 1)))
    WHEN jsonb_typeof(key) = 'object' THEN ARRAY(SELECT jsonb_object_keys(key))
    ELSE ARRAY(SELECT min(k ->> 0) FROM jsonb_each(keys) e (id, k) WHERE jsonb_array_length(k) = 1 HAVING count(DISTINCT k) = 1) END;
  key_index := (SELECT min(id::oid) FROM jsonb_each(keys) e (id, k) WHERE k @> to_jsonb(columns) AND k <@ to_jsonb(columns));
END $$;
--> statement-breakpoint

-- How to compare each column of a unique index with a value, as the index does. A domain stands for its base type.
CREATE FUNCTION pgdrain.key_columns(key_index oid)
RETURNS TABLE (attname name, n integer, type text, typname name, is_simple boolean, collate_clause text, equals text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  WITH RECURSIVE types AS (
    SELECT attname, n, indcollation[n] AS collation_oid, indclass[n] AS class, atttypid AS type
    FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) n JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n]
    WHERE indexrelid = key_index
    UNION ALL SELECT attname, n, collation_oid, class, typbasetype FROM types JOIN pg_type ON oid = type AND typtype = 'd')
  SELECT attname, n, format_type(t.oid, -1), typname, typtype IN ('b', 'e') AND typcategory <> 'A',
         ' COLLATE ' || nullif(collation_oid, 0)::regcollation,
         -- For an extension's type, the operator is not on our search_path.
         coalesce((SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                   FROM pg_opclass k JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype
                   JOIN pg_operator o ON o.oid = amopopr WHERE k.oid = class AND amopstrategy = 3), '=')
  FROM types JOIN pg_type t ON t.oid = type AND typtype <> 'd';
END $$;
--> statement-breakpoint

-- Runs as the caller, and so sees the rows that its transaction has inserted. Planning its catalog queries
-- for each call would take longer than running them.
CREATE OR REPLACE FUNCTION pgdrain.request(name text, path text, key jsonb, requester text, grace interval) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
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
  row_exists boolean;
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
  END LOOP;

  EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %s)', parent, array_to_string(matches, ' AND ')) INTO row_exists;
  RETURN pgdrain.record_request(current_user, parent, canonical, row_exists, requester, grace);
END $$;
--> statement-breakpoint

-- Changed in place, so that their grants stay.
ALTER FUNCTION pgdrain.enqueue(text, text) SECURITY INVOKER;--> statement-breakpoint
ALTER FUNCTION pgdrain.enqueue(text, jsonb) SECURITY INVOKER;--> statement-breakpoint
ALTER FUNCTION pgdrain.enqueue(text, text, text, interval) SECURITY INVOKER;--> statement-breakpoint
ALTER FUNCTION pgdrain.enqueue(text, jsonb, text, interval) SECURITY INVOKER;--> statement-breakpoint

-- EXECUTE on enqueue stays the one grant that a producer needs: require_privileges asks for it.
GRANT USAGE ON DOMAIN pgdrain.caller TO PUBLIC;--> statement-breakpoint
GRANT EXECUTE ON FUNCTION pgdrain.request, pgdrain.record_request, pgdrain.require_privileges,
  pgdrain.resolve_key, pgdrain.key_columns, pgdrain.find_table, pgdrain.canonical_text TO PUBLIC;
