import { expect, test } from "vitest";
import { shell } from "../package/consumer.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";
import { copyOfApplication, expectLikeOrm, expectRecipe, PG_DRAIN } from "./oracle.ts";

const MANAGE = `${process.env.DJANGO_PYTHON ?? "/usr/bin/python3"} manage.py`;

async function createShop() {
  const db = await createDatabase();
  const { folder, rulesText } = copyOfApplication("django");
  const run = (script: string, url = db.url) => shell(script, folder, { DATABASE_URL: url });
  await run(`${MANAGE} migrate --run-syncdb; ${MANAGE} shell -c 'from shop.oracle import fill; fill()'`);
  const readOnly = { DATABASE_URL: db.url, PGOPTIONS: "-c default_transaction_read_only=on" };
  const { stdout } = await shell(`${PG_DRAIN} rules django | ${MANAGE} shell`, folder, readOnly);
  return { db, folder, run, stdout, rulesText, rules: JSON.parse(rulesText()) };
}

test.for([false, true])(
  "a drain leaves the rows that Django's delete() does (fastCascade: %s)",
  async (fastCascade) => {
    const outcomes = await expectLikeOrm({
      ...(await createShop()),
      fastCascade,
      command: `${MANAGE} shell -c 'from shop.oracle import serve; serve()'`,
      parents: [
        ["shop_picture", "asset_ptr_id", 2],
        ["shop_contract", "document_ptr_id", 2],
        ["shop_document", "asset_ptr_id", 2],
        ['"Shop Task"', "id", 3],
        ["shop_label", "id", 2],
        ["auth_user", "id", 3],
        ["shop_project", "id", 6],
        ["shop_asset", "id", 12],
        ["shop_tenant", "id", 8],
      ],
    });
    expect(outcomes).toMatchObject({
      shop_contract: "deleted",
      shop_project: "deleted, refused",
      shop_tenant: "deleted, refused",
    });
  },
);

test("the file is the same each time, lists what it cannot say, and leaves nothing undecided", async () => {
  const { db, folder, run, stdout, rules, rulesText } = await createShop();
  expect(rules.untranslated).toEqual([
    "shop.ArchivedProject: its own delete()",
    "shop.Invoice: a pre_delete signal (shop.models.tidy)",
    "shop.Review.author: on_delete runs Python, so its rows protect. Name their new parent in detach",
    "shop.Tenant: the files of logo stay in storage",
  ]);
  expect(stdout).toContain(`Not translated: ${rules.untranslated[0]}`);
  expect(rules.protect).toContain("shop_review.author_id");

  // The shell reads a pipe that is filled at once as a whole, and one that is filled late line by line.
  const first = rulesText();
  await run(`rm pg-drain.rules.json; ${PG_DRAIN} rules django > script; ${MANAGE} shell < script`);
  expect(rulesText()).toBe(first);
  await run(`rm pg-drain.rules.json; ${MANAGE} shell -c 'import code; code.interact()' < script`);
  expect(rulesText()).toBe(first);

  const config = { extends: ["./pg-drain.rules.json"], parents: { shop_tenant: {}, auth_user: {} } };
  const strict = () => runCommand(["doctor", "--strict"], { url: db.url, cwd: folder, config });
  expect(await strict()).toMatchObject({ code: 0 });
  await db.query("CREATE TABLE shop_new (project_id bigint REFERENCES shop_project)");
  expect(await strict()).toMatchObject({ code: 3, stdout: expect.stringContaining("shop_new.project_id") });
});

test("a database that cannot be read is an error, also in an interactive shell", async () => {
  const { folder } = copyOfApplication("django");
  const { url } = await createDatabase();
  const script = `${PG_DRAIN} rules django | ${MANAGE} shell -c 'import code; code.interact()' 2>&1 || echo "exit $?"; ls`;
  const { stdout } = await shell(script, folder, { DATABASE_URL: `${url}_missing` });
  expect(stdout).toMatch(/Cannot read the foreign keys.*exit 1/s);
  expect(stdout).not.toContain("pg-drain.rules.json");
  const misnamed = await shell(script, folder, { DATABASE_URL: url, PGDRAIN_DJANGO_DATABASE: "missing" });
  expect(misnamed.stdout).toMatch(/missing.*exit 1/s);
  expect(misnamed.stdout).not.toContain("pg-drain.rules.json");
});

test("the manual's recipe requests a drain in Django's own transaction", async () => {
  const { db, folder } = await createShop();
  const program = `
exec(open("recipe").read(), globals())
from shop.models import Tenant
with transaction.atomic():
    delete_tenant(Tenant.objects.create(slug="kept"))
    transaction.set_rollback(True)
delete_tenant(Tenant.objects.filter(hold=None, lien=None, project__isnull=False).last())`;
  await expectRecipe(db, folder, "python", "shop_tenant", `${MANAGE} shell -c '${program}'`);
});
