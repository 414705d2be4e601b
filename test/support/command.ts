import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { afterTest } from "./overlap.ts";

export { freePort } from "../../scripts/postgres/free-port.ts";

export interface CommandOptions {
  /** Becomes DATABASE_URL. */
  url?: string;
  /** An object is written as pg-drain.config.json, a string as pg-drain.config.mjs. */
  config?: object | string;
  env?: NodeJS.ProcessEnv;
  /** Defaults to a new temporary directory. */
  cwd?: string;
}

const entryPoint = resolve(import.meta.dirname, "../../dist/cli/main.js");

const NODE_COMPILE_CACHE = resolve(import.meta.dirname, "../../node_modules/.cache/pg-drain");

// The developer's own connection variables must never point a test at a real database.
// Extra certificates are read at each start, which can take longer than the rest of Node's start-up.
const inheritedEnv = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(PG|DATABASE_|NODE_EXTRA_CA_CERTS)/.test(name)),
);

/** Starts the built command. It is killed when the test ends. */
export function startCommand(args: string[], { url, config, env, cwd = temporaryDirectory() }: CommandOptions = {}) {
  if (typeof config === "string") writeFileSync(join(cwd, "pg-drain.config.mjs"), config);
  else if (config) writeFileSync(join(cwd, "pg-drain.config.json"), JSON.stringify(config));

  const child = spawn(process.execPath, [entryPoint, ...args], {
    cwd,
    env: { ...inheritedEnv, NODE_COMPILE_CACHE, DATABASE_URL: url, ...env },
  });
  let stdout = "";
  let stderr = "";
  child.stdout.setEncoding("utf8").on("data", (text) => {
    stdout += text;
  });
  child.stderr.setEncoding("utf8").on("data", (text) => {
    stderr += text;
  });

  /** `code` is null after a fatal signal, and `json` is undefined unless stdout is one JSON document. */
  const done = once(child, "close").then(() => ({ code: child.exitCode, stdout, stderr, json: parseJson(stdout) }));
  afterTest(async () => {
    child.kill("SIGKILL");
    await done;
  });

  /** Resolves with the match once stderr has one, and rejects if the command ends first. */
  function stderrMatches(pattern: RegExp) {
    return new Promise<RegExpMatchArray>((resolveMatch, reject) => {
      const check = () => {
        const match = stderr.match(pattern);
        if (!match) return;
        child.stderr.off("data", check);
        resolveMatch(match);
      };
      child.stderr.on("data", check);
      check();
      done.then(() => reject(new Error(`The command ended without printing ${pattern}:\n${stderr}`)), reject);
    });
  }

  return { child, done, stderrMatches };
}

/** Runs the built command to its end. */
export function runCommand(args: string[], options?: CommandOptions) {
  return startCommand(args, options).done;
}

function temporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "pg-drain-test-"));
  afterTest(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

function parseJson(text: string) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
