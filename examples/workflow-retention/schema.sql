CREATE TABLE workflows (id text PRIMARY KEY, status text NOT NULL, completed_at bigint);
-- No foreign key, as is usual where steps are written at a high rate.
CREATE TABLE steps (id bigint PRIMARY KEY, workflow_id text NOT NULL, created_at bigint NOT NULL);
CREATE INDEX ON workflows (completed_at);
CREATE INDEX ON steps (created_at);
CREATE INDEX ON steps (workflow_id);

-- For each of the last 120 days, one workflow of each status, with five steps. Times are milliseconds since 1970.
WITH seed AS (
  SELECT status || '-' || age AS id, status, (extract(epoch FROM now()) - (age + 0.5) * 86400)::bigint * 1000 AS time
  FROM generate_series(0, 119) age, unnest(ARRAY['SUCCESS', 'ERROR', 'RUNNING']) status
), inserted AS (
  INSERT INTO workflows SELECT id, status, CASE WHEN status <> 'RUNNING' THEN time END FROM seed
)
INSERT INTO steps SELECT row_number() OVER (), id, time - n FROM seed, generate_series(1, 5) n;
