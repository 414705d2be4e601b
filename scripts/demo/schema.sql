CREATE TABLE projects (id int PRIMARY KEY);
CREATE TABLE issues (id int PRIMARY KEY, project_id int NOT NULL, title text NOT NULL);
CREATE TABLE comments (id int PRIMARY KEY, issue_id int NOT NULL, body text NOT NULL);
CREATE TABLE builds (id int PRIMARY KEY, project_id int NOT NULL);
CREATE TABLE bookmarks (id int PRIMARY KEY, issue_id int);
CREATE TABLE events (id int PRIMARY KEY, created_at timestamptz NOT NULL);

-- Project 42 owns five rows in six, mixed with those of the other 41.
INSERT INTO projects SELECT generate_series(1, 42);
INSERT INTO issues SELECT n, CASE n % 6 WHEN 0 THEN 1 + n % 41 ELSE 42 END, md5(n::text) FROM generate_series(1, 60000) n;
INSERT INTO comments SELECT n, 1 + (n - 1) / 7, md5(n::text) FROM generate_series(1, 420000) n;
INSERT INTO builds SELECT n, CASE n % 6 WHEN 0 THEN 1 + n % 41 ELSE 42 END FROM generate_series(1, 120000) n;
INSERT INTO bookmarks SELECT n, n FROM generate_series(1, 6000) n;
-- A thousand events a day, for the last hundred days.
INSERT INTO events SELECT n, now() - make_interval(hours => 24 * (n / 1000) + 12, secs => n % 1000) FROM generate_series(0, 99999) n;

-- Keys come after the rows, which loads several times faster.
ALTER TABLE issues ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE;
ALTER TABLE comments ADD FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE;
ALTER TABLE builds ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE;
ALTER TABLE bookmarks ADD FOREIGN KEY (issue_id) REFERENCES issues ON DELETE SET NULL;
CREATE INDEX ON issues (project_id);
CREATE INDEX ON comments (issue_id);
CREATE INDEX ON builds (project_id);
CREATE INDEX ON bookmarks (issue_id);
CREATE INDEX ON events (created_at);
