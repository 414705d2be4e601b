-- The tables of schema.prisma.
CREATE TABLE "Tenant" (id text PRIMARY KEY, "deletedAt" timestamp(3));
CREATE TABLE "User" (id int PRIMARY KEY, "tenantId" text NOT NULL REFERENCES "Tenant" ON DELETE RESTRICT ON UPDATE CASCADE);
CREATE TABLE "Document" (id int PRIMARY KEY, "authorId" int NOT NULL REFERENCES "User" ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE "AuditEvent" (id int PRIMARY KEY, "tenantId" text NOT NULL);
CREATE TABLE "Offboarding" (slug text PRIMARY KEY, "drainId" text NOT NULL);
CREATE INDEX ON "User" ("tenantId");
CREATE INDEX ON "Document" ("authorId");
CREATE INDEX ON "AuditEvent" ("tenantId");

-- Two tenants, each with 50 users, 2,500 documents and 500 audit events.
INSERT INTO "Tenant" VALUES ('acme'), ('globex');
INSERT INTO "User" SELECT n, (ARRAY['acme', 'globex'])[1 + n % 2] FROM generate_series(1, 100) n;
INSERT INTO "Document" SELECT n, 1 + n % 100 FROM generate_series(1, 5000) n;
INSERT INTO "AuditEvent" SELECT n, (ARRAY['acme', 'globex'])[1 + n % 2] FROM generate_series(1, 1000) n;
