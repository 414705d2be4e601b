CREATE TABLE users (id int PRIMARY KEY);
CREATE TABLE teams (id int PRIMARY KEY);
CREATE TABLE memberships (
  team_id int REFERENCES teams ON DELETE CASCADE,
  user_id int REFERENCES users ON DELETE CASCADE,
  PRIMARY KEY (team_id, user_id)
);
CREATE TABLE documents (id int PRIMARY KEY, team_id int NOT NULL REFERENCES teams ON DELETE CASCADE);
CREATE INDEX ON memberships (user_id);
CREATE INDEX ON documents (team_id);

-- User 1 is alone in team 10, and shares team 20 with user 2. Each team has 1,000 documents.
INSERT INTO users VALUES (1), (2);
INSERT INTO teams VALUES (10), (20);
INSERT INTO memberships VALUES (10, 1), (20, 1), (20, 2);
INSERT INTO documents SELECT n, 10 + 10 * (n % 2) FROM generate_series(1, 2000) n;
