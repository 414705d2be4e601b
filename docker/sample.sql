-- Three teams of 100,000 messages each, and two weeks of logins.
CREATE TABLE teams (id int PRIMARY KEY);
CREATE TABLE channels (id int PRIMARY KEY, team_id int NOT NULL);
CREATE TABLE messages (id int PRIMARY KEY, channel_id int NOT NULL);
CREATE TABLE logins (id serial PRIMARY KEY, created_at timestamptz NOT NULL);

INSERT INTO teams SELECT generate_series(1, 3);
INSERT INTO channels SELECT n, 1 + n % 3 FROM generate_series(1, 300) n;
INSERT INTO messages SELECT n, 1 + n % 300 FROM generate_series(1, 300000) n;
INSERT INTO logins (created_at) SELECT generate_series(now() - interval '14 days', now(), '1 minute');

ALTER TABLE channels ADD FOREIGN KEY (team_id) REFERENCES teams ON DELETE CASCADE;
ALTER TABLE messages ADD FOREIGN KEY (channel_id) REFERENCES channels ON DELETE CASCADE;
CREATE INDEX ON channels (team_id);
CREATE INDEX ON messages (channel_id);
CREATE INDEX ON logins (created_at);
ANALYZE;
