CREATE TABLE projects (id int PRIMARY KEY, deleted_at timestamptz);
CREATE TABLE uploads (id int PRIMARY KEY, project_id int NOT NULL REFERENCES projects ON DELETE CASCADE, path text NOT NULL);
CREATE INDEX ON uploads (project_id);
