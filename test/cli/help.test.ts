import { readFileSync } from "node:fs";
import type { CommandUnknownOpts } from "@commander-js/extra-typings";
import { expect, test } from "vitest";
import { program } from "../../src/cli/commands.ts";
import { VERSION } from "../../src/version.ts";
import { traceImports } from "../package/consumer.ts";
import { runCommand } from "../support/command.ts";
import { projectsDatabase } from "./fixture.ts";

function commandsBelow(parent: CommandUnknownOpts, prefix = ""): [string, CommandUnknownOpts][] {
  return parent.commands.flatMap((command) => [
    [prefix + command.name(), command],
    ...commandsBelow(command, `${command.name()} `),
  ]);
}

test.each(commandsBelow(program))("%s has an example in its help, and its options in the manual", (name, command) => {
  let help = "";
  command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
  expect(help).toMatch(new RegExp(`Examples?:\\n  pg-drain ${name}`));

  const manual = readFileSync(new URL("../../docs/reference/commands.md", import.meta.url), "utf8");
  expect(manual).toContain(`\`${name}`);
  for (const { long } of command.options) expect(manual).toContain(long);
});

test("--version and --help succeed, and no command at all is a usage error", async () => {
  const [version, help, bare, json] = await Promise.all(
    [["--version"], ["--help"], [], ["--json"]].map((args) => runCommand(args)),
  );
  expect(version).toMatchObject({ code: 0, stdout: `${VERSION}\n` });
  expect(help).toMatchObject({ code: 0, stdout: expect.stringContaining("DATABASE_URL") });
  expect(bare).toMatchObject({ code: 2, stdout: "", stderr: help?.stdout });
  expect(json).toMatchObject({ code: 2, json: { error: { code: "invalid_usage" } } });
});

test("--help loads no driver, and plan and run load nothing of the queue", async () => {
  const { url } = await projectsDatabase();
  const loadedBy = async (...args: string[]) => {
    const { code, stderr } = await runCommand(args, { url, env: traceImports });
    expect(code, stderr.replace(/^loaded .*\n/gm, "")).toBe(0);
    return [...new Set(stderr.match(/(?<=node_modules\/)[^/]+/g))];
  };
  const queue = ["drizzle-orm", "pg-boss", "prom-client", "hono", "jiti"];
  expect((await loadedBy("--help")).filter((name) => [...queue, "pg", "zod", "pino"].includes(name))).toEqual([]);
  for (const args of [
    ["plan", "projects", "1"],
    ["run", "projects", "1", "--yes"],
  ]) {
    expect((await loadedBy(...args)).filter((name) => [...queue, "pg"].includes(name))).toEqual(["pg"]);
  }
});
