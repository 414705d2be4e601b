import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { checkout, startShell, temporaryFolder } from "../package/consumer.ts";
import { until } from "../support/database.ts";
import { projectsDatabase } from "./fixture.ts";

const CTRL_C = "\x03";
const hasScript = spawnSync("script", ["--version"], { encoding: "utf8" }).stdout?.includes("util-linux");

/** util-linux's `script` gives the command a terminal. */
function onTerminal(args: string, url: string, { config = {}, env = {} } = {}) {
  const folder = temporaryFolder();
  writeFileSync(join(folder, "pg-drain.config.json"), JSON.stringify(config));
  const terminal = { TERM: "xterm-256color", CI: undefined, NO_COLOR: undefined, FORCE_COLOR: undefined };
  const script = `script -qec 'exec node "${checkout}/dist/cli/main.js" ${args}' /dev/null`;
  const session = startShell(script, folder, { ...terminal, DATABASE_URL: url, ...env });
  return { ...session, shows: (text: string) => until(() => session.output.stdout.includes(text)) };
}

describe.skipIf(!hasScript)("on a terminal", () => {
  test("run deletes only after a yes", async () => {
    const db = await projectsDatabase();
    for (const [answer, code, projects] of [
      ["\r", 3, 3],
      [CTRL_C, 3, 3],
      ["Y\r", 0, 2],
    ] as const) {
      const session = onTerminal("run projects 1", db.url);
      await session.shows("for good? [y/N]");
      session.type(answer);
      const result = await session.done;
      expect(result.code).toBe(code);
      expect(result.stdout).toMatch(
        /Delete public.projects 1 and everything below it \(about \d+ rows in up to 3 tables\).*\r+\n/,
      );
      expect(await db.count("projects")).toBe(projects);
    }
  });

  test("Ctrl-C stops the bar at a batch, and the same command finishes the work", async () => {
    const db = await projectsDatabase();
    const session = onTerminal("run projects 1 -y", db.url, {
      config: { batchSize: 50, throttle: { rowsPerSecond: 5 } },
    });
    await session.shows("█");
    session.type(CTRL_C);
    const stopped = await session.done;
    expect(stopped).toMatchObject({ code: 1, stdout: expect.stringContaining("Run the same command again") });
    expect(stopped.stdout).toMatch(new RegExp(`public.comments +${900 - (await db.count("comments"))} `));
    expect(await db.count("projects")).toBe(3);

    expect((await onTerminal("run projects 1 -y", db.url).done).code).toBe(0);
    expect(await db.count("comments")).toBe(600);
  });

  test("NO_COLOR turns the colours off", async () => {
    const { url } = await projectsDatabase();
    const [coloured, plain] = await Promise.all(
      [{}, { NO_COLOR: "1" }].map((env) => onTerminal("plan projects 3", url, { env }).done),
    );
    expect(coloured?.stdout).toContain("\x1b[31merror:");
    expect(plain?.stdout).toContain("error:");
    expect(plain?.stdout).not.toContain("\x1b");
  });
});
