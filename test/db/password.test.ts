import { expect, test } from "vitest";
import { isConnectionLoss } from "../../src/db/errors.ts";
import { createPool } from "../../src/db/pool.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { PROJECTS } from "../support/twin.ts";

const withPassword = (url: string, password: string) => Object.assign(new URL(url), { password }).href;

test("each new connection asks for its password, and a failure to get one is a failure to connect", async () => {
  const db = await createDatabase();
  const role = await db.createRole();
  let answer: () => unknown;
  const pool = createPool(1, role.url, async () => () => answer());
  afterTest(() => pool.end());
  const connect = async () => (await pool.connect()).release(true);

  for (const password of ["first", "second"]) {
    await db.query(`ALTER ROLE ${role.name} PASSWORD '${password}'`);
    answer = async () => password;
    await connect();
  }
  for (const [wrong, message] of [
    [() => Promise.reject(new Error("the vault is sealed")), "password function failed: the vault is sealed"],
    [() => undefined, "password function gave no text"],
  ] as const) {
    answer = wrong;
    const error = await connect().catch((thrown) => thrown);
    expect([error.message, isConnectionLoss(error)]).toEqual([expect.stringContaining(message), true]);
  }
  answer = () => "second";
  await connect();
});

test("every command takes the configuration's password, and one that needs no configuration outlasts a broken file", async () => {
  const db = await createMigratedDatabase(PROJECTS);
  const { password } = new URL(db.url);
  const config = `export default { password: async () => decodeURIComponent("${password}") }`;
  const results = await Promise.all([
    runCommand(["run", "projects", "1", "--yes"], { url: withPassword(db.url, "stale"), config }),
    runCommand(["status"], { url: withPassword(db.url, ""), config }),
    runCommand(["status"], { url: db.url, config: "throw new Error('broken')" }),
  ]);
  expect(results.map(({ code, stderr }) => code && stderr)).toEqual([0, 0, 0]);
  expect(JSON.stringify(results)).not.toContain(password);
  expect(await db.count("projects")).toBe(1);
});
