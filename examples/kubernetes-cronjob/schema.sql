CREATE TABLE events (id int PRIMARY KEY, created_at timestamptz NOT NULL);
CREATE TABLE sessions (id int PRIMARY KEY, expires_at timestamptz NOT NULL);
CREATE INDEX ON events (created_at);
CREATE INDEX ON sessions (expires_at);

-- One event an hour for 100 days, and 100 sessions of which 60 have expired.
INSERT INTO events SELECT n, now() - make_interval(hours => n, mins => -30) FROM generate_series(1, 2400) n;
INSERT INTO sessions SELECT n, now() + make_interval(days => n - 60, hours => -12) FROM generate_series(1, 100) n;
