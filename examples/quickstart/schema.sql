CREATE TABLE projects (id int PRIMARY KEY, name text NOT NULL, pending_delete boolean NOT NULL DEFAULT false);
CREATE TABLE issues (id int PRIMARY KEY, project_id int NOT NULL REFERENCES projects ON DELETE CASCADE);
CREATE TABLE comments (id int PRIMARY KEY, issue_id int NOT NULL REFERENCES issues ON DELETE CASCADE);
CREATE TABLE events (id int PRIMARY KEY, created_at timestamptz NOT NULL);
CREATE INDEX ON issues (project_id);
CREATE INDEX ON comments (issue_id);
CREATE INDEX ON events (created_at);

-- Projects 42 to 46, each with 2,000 issues and 10,000 comments.
INSERT INTO projects SELECT n, 'Project ' || n FROM generate_series(42, 46) n;
INSERT INTO issues SELECT n, 42 + n % 5 FROM generate_series(1, 10000) n;
INSERT INTO comments SELECT n, 1 + n % 10000 FROM generate_series(1, 50000) n;
-- One event an hour, for 100 days.
INSERT INTO events SELECT n, now() - make_interval(hours => n, mins => -30) FROM generate_series(1, 2400) n;
ANALYZE projects, issues, comments, events;
