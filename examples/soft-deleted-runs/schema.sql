-- Nothing cascades here: a plain DELETE of a run is refused while it has metrics or parameters.
CREATE TABLE runs (id text PRIMARY KEY, lifecycle_stage text NOT NULL, deleted_at timestamptz, artifact_dir text NOT NULL);
CREATE TABLE metrics (run_id text REFERENCES runs, name text, step int, value float8, PRIMARY KEY (run_id, name, step));
CREATE TABLE params (run_id text REFERENCES runs, name text, value text, PRIMARY KEY (run_id, name));
CREATE INDEX ON runs (deleted_at);

INSERT INTO runs VALUES
  ('active', 'active', NULL, 'active'),
  ('restored', 'active', now() - interval '60 days', 'restored'),
  ('recent', 'deleted', now() - interval '2 days', 'recent'),
  ('old', 'deleted', now() - interval '45 days', 'old');
INSERT INTO metrics SELECT id, 'loss', step, 1.0 / step FROM runs, generate_series(1, 2500) step;
INSERT INTO params SELECT id, 'learning_rate', '0.01' FROM runs;
