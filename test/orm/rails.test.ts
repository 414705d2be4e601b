import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { shell } from "../package/consumer.ts";
import { createDatabase } from "../support/database.ts";
import { copyOfApplication, expectLikeOrm, expectRecipe, PG_DRAIN } from "./oracle.ts";

const RUBY = `${process.env.RAILS_RUBY ?? "/usr/bin/ruby"} -r ./application`;

async function createApplication() {
  const { folder, rulesText } = copyOfApplication("rails");
  const db = await createDatabase(readFileSync(join(folder, "schema.sql"), "utf8"));
  const readOnly = { DATABASE_URL: db.url, PGOPTIONS: "-c default_transaction_read_only=on" };
  // This is all that `rails runner -` does with its input.
  const generate = () =>
    shell(`${PG_DRAIN} rules rails | ${RUBY} -e 'eval($stdin.read, TOPLEVEL_BINDING)'`, folder, readOnly);
  await generate();
  return { db, folder, generate, rulesText, rules: JSON.parse(rulesText()) };
}

test.for([false, true])(
  "a drain leaves the rows that Active Record's destroy does (fastCascade: %s)",
  async (fastCascade) => {
    const outcomes = await expectLikeOrm({
      ...(await createApplication()),
      fastCascade,
      command: `${RUBY} -e serve`,
      parents: [
        ["labels", "id", 6],
        ["tasks", "id", 4],
        ["users", "id", 6],
        ["projects", "id", 4],
        ["accounts", "id", 8],
      ],
    });
    expect(outcomes).toEqual({
      labels: "deleted, refused",
      tasks: "deleted",
      users: "deleted",
      projects: "deleted",
      accounts: "deleted, refused",
    });
  },
);

test("the file is the same each time, and has no rule for what it cannot say", async () => {
  const { generate, rules, rulesText } = await createApplication();
  expect(rules.untranslated).toEqual([
    "Report.last_log: has_one picks one row of several. Its rows stay",
    expect.stringMatching(/^Report.missing: .*Missing.*Its rows stay$/),
    "Report.named_logs: reports has no unique index on at. Its rows stay",
    "Report.old_logs: a scope that holds a time. Its rows stay",
    "Report.own_logs: a scope that takes the record. Its rows stay",
    "Report.some_logs: a scope that joins, groups or limits. Its rows stay",
    "Report: pg-drain does not run counter_cache of account, its own destroy",
    "Setting.label: dependent: on a belongs_to whose own rows can go without callbacks. Its rows stay",
    "Task: pg-drain does not run before_destroy tidy",
    "settings.label_id: no dependent: and no foreign key covers this belongs_to. Its rows stay",
    "tasks.reviewer_id: no dependent: and no foreign key covers this belongs_to. Its rows stay",
  ]);
  expect(JSON.stringify({ ...rules, untranslated: [] })).not.toContain("logs");
  const first = rulesText();
  await generate();
  expect(rulesText()).toBe(first);
});

test("the manual's recipe requests a drain in Active Record's own transaction", async () => {
  const { db, folder } = await createApplication();
  const program = `
    load "recipe"
    Account.transaction { delete_account(Account.find(5)) && raise(ActiveRecord::Rollback) }
    delete_account(Account.find(6))`;
  await expectRecipe(db, folder, "ruby", "accounts", `${RUBY} -e '${program}'`);
});
