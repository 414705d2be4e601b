SELECT setseed(0.5);
CREATE FUNCTION pg_temp.pick(most int) RETURNS int LANGUAGE sql AS 'SELECT 1 + floor(random() * most)::int';
CREATE FUNCTION pg_temp.among(VARIADIC names text[]) RETURNS text LANGUAGE sql AS 'SELECT names[pg_temp.pick(cardinality(names))]';

CREATE TABLE addresses (id serial PRIMARY KEY);
CREATE TABLE accounts (id serial PRIMARY KEY, slug text UNIQUE, address_id int UNIQUE REFERENCES addresses, reports_count int);
CREATE TABLE settings (id serial PRIMARY KEY, account_id int UNIQUE, label_id int UNIQUE);
CREATE TABLE invoices (id serial PRIMARY KEY, account_slug text);
CREATE TABLE holds (id serial PRIMARY KEY, account_id int, lifted boolean);
CREATE TABLE users (id serial PRIMARY KEY, type text);
CREATE TABLE tokens (id serial PRIMARY KEY, user_id int);
CREATE TABLE projects (id serial PRIMARY KEY, account_id int REFERENCES accounts);
CREATE TABLE memberships (id serial PRIMARY KEY, project_id int REFERENCES projects, user_id int);
CREATE TABLE labels (id serial PRIMARY KEY);
CREATE TABLE labels_projects (label_id int, project_id int);
CREATE TABLE drafts (id serial PRIMARY KEY, project_id int, shared boolean);
CREATE TABLE "Uploads" (id serial PRIMARY KEY, project_id int, type text);
CREATE TABLE tasks (id serial PRIMARY KEY, project_id int, parent_id int, author_id int REFERENCES users, reviewer_id int);
CREATE TABLE notes (id serial PRIMARY KEY, subject_type text, subject_id int);
CREATE TABLE reactions (id serial PRIMARY KEY, note_id int REFERENCES notes ON DELETE CASCADE);
CREATE TABLE mentions (id serial PRIMARY KEY, target_type text, target_id int);
CREATE TABLE pins (id serial PRIMARY KEY, pinned_type text, pinned_id int);
CREATE TABLE reports (id serial PRIMARY KEY, account_id int REFERENCES accounts ON DELETE CASCADE, at timestamp);
CREATE TABLE logs (id serial PRIMARY KEY, report_id int, at timestamp);

INSERT INTO addresses SELECT FROM generate_series(1, 10);
INSERT INTO accounts (slug, address_id) SELECT 'a' || n, 11 - n FROM generate_series(1, 8) n;
INSERT INTO settings (account_id, label_id) SELECT id, id FROM accounts;
INSERT INTO invoices (account_slug) SELECT 'a' || pg_temp.pick(8) FROM generate_series(1, 40);
INSERT INTO holds (account_id, lifted) VALUES (2, false), (3, true);
INSERT INTO users (type) SELECT (ARRAY['User', 'Admin', 'Team'])[1 + n % 3] FROM generate_series(1, 12) n;
INSERT INTO tokens (user_id) SELECT pg_temp.pick(12) FROM generate_series(1, 80);
INSERT INTO projects (account_id) SELECT pg_temp.pick(8) FROM generate_series(1, 24);
INSERT INTO memberships (project_id, user_id) SELECT DISTINCT pg_temp.pick(24), pg_temp.pick(12) FROM generate_series(1, 80);
INSERT INTO labels SELECT FROM generate_series(1, 6);
INSERT INTO labels_projects SELECT pg_temp.pick(5), pg_temp.pick(24) FROM generate_series(1, 80);
INSERT INTO drafts (project_id, shared) SELECT pg_temp.pick(24), random() < 0.5 FROM generate_series(1, 100);
INSERT INTO "Uploads" (project_id, type) SELECT pg_temp.pick(24), pg_temp.among('Picture', 'Contract') FROM generate_series(1, 100);
INSERT INTO tasks (project_id, parent_id, author_id, reviewer_id)
  SELECT pg_temp.pick(24), CASE WHEN n > 60 THEN pg_temp.pick(n - 1) END, pg_temp.pick(12), pg_temp.pick(12) FROM generate_series(1, 150) n;
INSERT INTO notes (subject_type, subject_id)
  SELECT pg_temp.among('Account', 'Project', 'Task', 'Principal', 'Other'), pg_temp.pick(12) FROM generate_series(1, 300);
INSERT INTO reactions (note_id) SELECT pg_temp.pick(300) FROM generate_series(1, 300);
INSERT INTO mentions (target_type, target_id) SELECT pg_temp.among('Project', 'Other'), pg_temp.pick(24) FROM generate_series(1, 80);
INSERT INTO pins (pinned_type, pinned_id) SELECT 'Project', pg_temp.pick(24) FROM generate_series(1, 40) UNION ALL VALUES ('Account', 4);
