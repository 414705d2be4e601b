CREATE TABLE workflows (id text PRIMARY KEY, status text NOT NULL, completed_at bigint);
CREATE INDEX ON workflows (completed_at) WHERE completed_at IS NOT NULL;
CREATE TABLE signals (workflow_id text REFERENCES workflows ON DELETE CASCADE, name text, PRIMARY KEY (workflow_id, name));

-- The payloads have no foreign key, as is usual where they are written at a high rate.
CREATE TABLE inputs (workflow_id text PRIMARY KEY, payload jsonb NOT NULL, created_at bigint NOT NULL);
CREATE TABLE steps (workflow_id text, step int, payload jsonb NOT NULL, created_at bigint NOT NULL, PRIMARY KEY (workflow_id, step));
CREATE INDEX ON inputs (created_at);
CREATE INDEX ON steps (created_at);

-- For each of the last 120 days, one workflow of each status. Times are milliseconds since 1970.
CREATE TEMP TABLE seed AS
  SELECT status || '-' || age AS id, status, (extract(epoch FROM now()) - (age + 0.5) * 86400)::bigint * 1000 AS time
  FROM generate_series(0, 119) age, unnest(ARRAY['SUCCESS', 'ERROR', 'RUNNING']) status;
INSERT INTO workflows SELECT id, status, CASE WHEN status <> 'RUNNING' THEN time END FROM seed;
INSERT INTO signals SELECT id, 'approved' FROM seed;
INSERT INTO inputs SELECT id, '{"order": 1}', time - 10 FROM seed;
INSERT INTO steps SELECT id, step, '{"ok": true}', time - 10 + step FROM seed, generate_series(1, 5) step;
