import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { Engine } from "../../src/drain/engine.ts";
import { drain, plan } from "../../src/index.ts";
import { temporaryFolder } from "../package/consumer.ts";
import { createDatabase } from "../support/database.ts";

function load(files: Record<string, unknown>) {
  const folder = temporaryFolder();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), JSON.stringify(content));
  }
  return loadConfig(join(folder, "main.json"));
}

const PROJECT = { table: "projects", key: 1 };
const SCHEMA = `
  CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects VALUES (1), (2);
  CREATE TABLE issues (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE); INSERT INTO issues VALUES (5, 1);
  CREATE TABLE invoices (project_id int REFERENCES projects); INSERT INTO invoices VALUES (1);
  CREATE TABLE audit (project_id int); INSERT INTO audit VALUES (1);
  CREATE TABLE files (owner_type text, owner_id int); INSERT INTO files VALUES ('Project', 1), ('Issue', 5), ('Issue', 1);`;
const AUDIT = { from: "audit.project_id", to: "projects.id" };
const files = (type: string, more = "") => ({
  from: "files.owner_id",
  to: `${type.toLowerCase()}s.id`,
  where: `owner_type = '${type}'${more}`,
});

test("a path starts from its own file, a later file wins, and a shared one is weaker than all that extend it", async () => {
  const config = await load({
    "main.json": { extends: ["./a/one.json", "two.json"], allowTriggers: ["t.own"] },
    "a/one.json": { extends: ["../base.json"], untranslated: ["app.User: a pre_delete signal"] },
    "two.json": { extends: ["./base.json"], export: { omit: ["t.secret"] } },
    "base.json": { allowTriggers: ["t.base"], protect: [{ table: "t", where: "held" }] },
  });
  expect(config.extends.map(({ source }) => source.split("/").at(-1))).toEqual(["two.json", "one.json", "base.json"]);
  expect(config).toMatchObject({
    allowTriggers: ["t.own", "t.base"],
    protect: [{ table: "t", where: "held" }],
    export: { omit: ["t.secret"] },
  });
});

test.each([
  ["missing", {}, /main\.json: extends: there is no file .*rules\.json/],
  ["circular", { "rules.json": { extends: ["./main.json"] } }, /circular: .*main\.json extends .*rules\.json extends/],
  ["more than lists", { "rules.json": { parents: {} } }, /rules\.json: Unknown key "parents"/],
  ["no object", { "rules.json": [] }, /rules\.json: .*expected object/],
])("a file that is %s is named", async (_, more, message) => {
  await expect(load({ "main.json": { extends: ["./rules.json"] }, ...more })).rejects.toThrow(message);
});

test("a rule that does not fit names its file", async () => {
  const db = await createDatabase(SCHEMA);
  const cases: [object, RegExp][] = [
    [{ follow: ["gone.project_id"] }, /follow in .*rules\.json: There is no table gone/],
    [{ ignore: ["gone.project_id"] }, /ignore in .*rules\.json: There is no table gone/],
    [{ protect: [{ table: "gone", where: "true" }] }, /protect in .*rules\.json: There is no table gone/],
    [{ links: [{ ...AUDIT, to: "projects.di" }] }, /links in .*rules\.json: public\.projects has no column di/],
    [{ follow: ["invoices.project_id"], protect: ['public."invoices".project_id'] }, /rules\.json: .* in protect too/],
    [{ links: [AUDIT], ignore: [AUDIT.from] }, /links in .*rules\.json: audit\.project_id is in ignore too/],
    [{ detach: ["invoices.project_id", { from: "invoices.project_id", value: 2 }] }, /rules\.json: .* listed twice/],
    [{ follow: ["audit.project_id"] }, /follow in .*rules\.json: there is no foreign key on audit/],
    [{ ignore: ["issues.project_id"] }, /ignore in .*rules\.json: the server deletes/],
  ];
  for (const [rules, message] of cases) {
    const config = await load({ "main.json": { extends: ["./rules.json"] }, "rules.json": rules });
    await expect(new Engine(db.pool, config).schema({ table: ["projects"] })).rejects.toThrow(message);
  }
});

test("the library takes objects, and says so of a path", async () => {
  const db = await createDatabase(SCHEMA);
  await expect(plan(db.pool, PROJECT, { extends: ["./rules.json"] })).rejects.toThrow("only the command reads files");
  const ring = { extends: [] as object[] };
  ring.extends.push(ring);
  await expect(plan(db.pool, PROJECT, ring)).rejects.toThrow("circular");
});

test("the configuration's own entry wins under any spelling, and keeps the link that it needs", async () => {
  const db = await createDatabase(SCHEMA);
  const rules = { follow: ["public.invoices.project_id"], links: [AUDIT, files("Project"), files("Issue")] };
  const own = { detach: ["INVOICES.project_id", "public.audit.project_id"], links: [files("Issue", " AND false")] };
  expect(await drain(db.pool, PROJECT, { extends: [rules], ...own })).toMatchObject({
    deletedByTable: { "public.projects": 1, "public.issues": 1, "public.files": 1 },
    updatedByTable: { "public.invoices": 1, "public.audit": 1 },
  });
});

test.each([
  ["a link in another file", { extends: [{ links: [AUDIT] }], ignore: ["public.audit.project_id"] }],
  ["a wildcard link", { links: [{ ...AUDIT, from: "*.project_id" }], extends: [{ ignore: ["audit.*"] }] }],
])("ignore keeps rows from %s", async (_, config) => {
  const db = await createDatabase(SCHEMA);
  await drain(db.pool, PROJECT, { ...config, follow: ["invoices.project_id"] });
  expect([await db.count("projects"), await db.count("audit")]).toEqual([1, 1]);
});
