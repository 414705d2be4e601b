import { expect, test } from "vitest";
import { runCommand } from "../support/command.ts";
import { createMigratedDatabase } from "../support/database.ts";
import { below, PROJECTS, trigger } from "../support/twin.ts";

const SCHEMA = `
  ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
  CREATE TABLE projects (id int PRIMARY KEY, notes int);
  CREATE TABLE uploads (owner_id int);
  CREATE TABLE jobs (id int PRIMARY KEY, ended timestamptz);
  CREATE TABLE logs (job_id int, at timestamptz);
  CREATE INDEX ON uploads (owner_id); CREATE INDEX ON jobs (ended); CREATE INDEX ON logs (at);
  INSERT INTO projects VALUES (1); INSERT INTO uploads VALUES (1);
  INSERT INTO jobs VALUES (1, now() - interval '9 days'), (2, now());
  INSERT INTO logs VALUES (1, now() - interval '9 days'), (2, now());

  CREATE SCHEMA legal;
  CREATE TABLE legal."Holds" (id int) PARTITION BY LIST (id);
  CREATE TABLE legal.holds_rest PARTITION OF legal."Holds" DEFAULT;
  CREATE TABLE behind_view (id int); CREATE TABLE behind_definer (id int); CREATE TABLE notes (id int);
  CREATE TABLE pins (id int); CREATE TABLE legal.cases (id int); CREATE TABLE legal.courts (id int);
  CREATE TABLE audits (id int);
  CREATE FUNCTION is_pinned(job int) RETURNS boolean STABLE RETURN EXISTS (SELECT FROM pins WHERE id = job);
  CREATE VIEW shared AS SELECT id FROM behind_view WHERE NOT is_pinned(id);
  CREATE FUNCTION is_secret(job int) RETURNS boolean STABLE SECURITY DEFINER
    RETURN EXISTS (SELECT FROM behind_definer WHERE id = job);
  CREATE FUNCTION legal.is_audited(job int) RETURNS boolean STABLE LANGUAGE sql
    AS 'SELECT EXISTS (SELECT FROM public.audits WHERE id = job)';
  CREATE FUNCTION in_court(job int) RETURNS boolean STABLE LANGUAGE plpgsql SET search_path = legal, public AS $$
    BEGIN
      -- not from notes
      RETURN is_audited(job) OR EXISTS (SELECT 1, 2 notes FROM cases c, Courts WHERE c.id = job);
    END $$;`;

const config = {
  parents: {
    projects: { where: `notes IS NULL AND NOT EXISTS (SELECT FROM legal."Holds" h WHERE h.id = projects.id)` },
  },
  links: [{ from: "uploads.owner_id", to: "projects.id", where: "owner_id NOT IN (TABLE shared)" }],
  retention: {
    old: {
      table: "jobs",
      column: "ended",
      olderThan: "7 days",
      where: "NOT in_court(id)",
      orphans: [{ from: "logs.job_id", to: "jobs.id", column: "at", where: "NOT is_secret(job_id)" }],
    },
  },
};

test("doctor --grants covers what each where reads, through views and functions, and no more", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const role = await db.createRole();
  const printed = await runCommand(["doctor", "--grants", "--role", role.name], { url: db.url, config });
  expect(printed.stderr).toBe("");
  expect(printed.stdout).not.toMatch(/behind_|notes|holds_rest/);
  await db.query(printed.stdout);

  for (const command of ["run projects 1 --yes", "retention run old --yes"])
    expect(await runCommand(command.split(" "), { url: role.url, config })).toMatchObject({ code: 0 });
  expect(await Promise.all(["projects", "uploads", "jobs", "logs"].map((table) => db.count(table)))).toEqual([
    0, 0, 1, 1,
  ]);
});

test("doctor --grants covers the tables of a view that has its caller's privileges", async ({ skip }) => {
  const db = await createMigratedDatabase(SCHEMA);
  skip((await db.count("pg_settings", "name = 'server_version_num' AND setting < '150000'")) > 0);
  await db.query("ALTER VIEW shared SET (security_invoker)");
  const { stdout } = await runCommand(["doctor", "--grants"], { url: db.url, config });
  expect(stdout).toContain("GRANT SELECT ON public.behind_view TO");
});

test("doctor --grants covers the tables that an expiresAt reads", async () => {
  const db = await createMigratedDatabase(
    `${SCHEMA} CREATE TABLE plans (keep interval); INSERT INTO plans VALUES ('7 days');`,
  );
  const config = { retention: { old: { table: "jobs", expiresAt: "ended + (SELECT keep FROM plans)" } } };
  const role = await db.createRole();
  const { stdout } = await runCommand(["doctor", "--grants", "--role", role.name], { url: db.url, config });
  expect(stdout).toContain("GRANT SELECT ON public.plans TO");
  await db.query(stdout);

  expect(await runCommand(["retention", "run", "old", "--yes"], { url: role.url, config })).toMatchObject({ code: 0 });
  expect(await db.query("SELECT id FROM jobs")).toEqual([{ id: 2 }]);
});

test("doctor --grants covers the temporary table with which a trigger's objection is rehearsed", async () => {
  const guard = "IF pg_trigger_depth() < 2 THEN RAISE 'No'; END IF; RETURN OLD";
  const db = await createMigratedDatabase(PROJECTS + below("projects", "issues", 30) + below("projects", "members", 2));
  const role = await db.createRole();
  const config = { parents: { projects: {} }, allowTriggers: ["*"], batchSize: 20 };
  const grants = async () => (await runCommand(["doctor", "--role", role.name], { url: db.url, config })).stdout;
  expect(await grants()).not.toContain("TEMP");
  await db.query(
    `REVOKE TEMP ON DATABASE ${db.name} FROM PUBLIC; ${trigger("guard", "BEFORE DELETE ON members", guard)}`,
  );
  await db.query(await grants());
  expect(await runCommand(["run", "projects", "1", "-y"], { url: role.url, config })).toMatchObject({ code: 0 });
});
