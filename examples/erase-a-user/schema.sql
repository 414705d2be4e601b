CREATE TABLE users (
  id int PRIMARY KEY,
  email text NOT NULL UNIQUE,
  name text,
  password_hash text,
  legal_hold boolean NOT NULL DEFAULT false
);
CREATE TABLE sessions (id int PRIMARY KEY, user_id int NOT NULL REFERENCES users ON DELETE CASCADE);
-- The accounts need the invoices, and each invoice needs a row in users.
CREATE TABLE invoices (id int PRIMARY KEY, user_id int NOT NULL REFERENCES users, billing_name text, cents int);
-- Other people have replied to the comments.
CREATE TABLE comments (id int PRIMARY KEY, author_id int REFERENCES users, author_name text, ip inet, body text);
-- These two have no foreign key, so a plain DELETE would pass them over.
CREATE TABLE page_views (id int PRIMARY KEY, user_id int NOT NULL, path text NOT NULL, at timestamptz NOT NULL);
CREATE TABLE audit_log (id int PRIMARY KEY, user_id int, details jsonb NOT NULL);
CREATE INDEX ON sessions (user_id);
CREATE INDEX ON invoices (user_id);
CREATE INDEX ON comments (author_id);
CREATE INDEX ON page_views (user_id);
CREATE INDEX ON page_views (at);
CREATE INDEX ON audit_log (user_id);

-- Each user has 5 sessions, 3 invoices, 10 comments, an audit entry and 2,000 page views, half of them a year old.
INSERT INTO users VALUES (1, 'ann@example.com', 'Ann', 'hash-1', false), (2, 'bob@example.com', 'Bob', 'hash-2', true);
INSERT INTO sessions SELECT n, 1 + n % 2 FROM generate_series(1, 10) n;
INSERT INTO invoices SELECT 10 * id + n, id, name, 900 FROM users, generate_series(0, 2) n;
INSERT INTO comments SELECT 10 * id + n, id, name, '192.0.2.1', 'Looks good' FROM users, generate_series(0, 9) n;
INSERT INTO audit_log SELECT id, id, jsonb_build_object('event', 'signed up', 'email', email) FROM users;
INSERT INTO page_views
SELECT n, 1 + n % 2, '/pricing', now() - interval '1 year' * (n > 2000)::int FROM generate_series(1, 4000) n;
