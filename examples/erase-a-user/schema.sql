CREATE TABLE users (id int PRIMARY KEY, email text NOT NULL);
CREATE TABLE sessions (id int PRIMARY KEY, user_id int NOT NULL REFERENCES users ON DELETE CASCADE);
-- The accounts need the invoices, also after their user has gone.
CREATE TABLE invoices (id int PRIMARY KEY, user_id int REFERENCES users, cents int NOT NULL);
-- No foreign key, so a plain DELETE would leave these behind.
CREATE TABLE page_views (id int PRIMARY KEY, user_id int NOT NULL, path text NOT NULL);
CREATE INDEX ON sessions (user_id);
CREATE INDEX ON invoices (user_id);
CREATE INDEX ON page_views (user_id);

-- Two users, each with 5 sessions, 3 invoices and 2,000 page views.
INSERT INTO users VALUES (1, 'one@example.com'), (2, 'two@example.com');
INSERT INTO sessions SELECT n, 1 + n % 2 FROM generate_series(1, 10) n;
INSERT INTO invoices SELECT n, 1 + n % 2, 900 FROM generate_series(1, 6) n;
INSERT INTO page_views SELECT n, 1 + n % 2, '/pricing' FROM generate_series(1, 4000) n;
