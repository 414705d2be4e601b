import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { expect } from "vitest";
import { afterTest } from "../support/overlap.ts";

export const checkout = resolve(import.meta.dirname, "../..");

export const readme = readFileSync(join(checkout, "README.md"), "utf8");

/** Makes node print `loaded <url>` on stderr for each file. */
export const traceImports = { NODE_OPTIONS: `--import=${new URL("trace-imports.mjs", import.meta.url)}` };

// A user's shell has neither our connection, nor this checkout's programs, nor what `npm test` sets.
const userEnv = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(PG[A-Z]|DATABASE_|GIT_|npm_(?!config)|npm_config_local)/.test(name),
    ),
  ),
  PATH: process.env.PATH?.split(delimiter)
    .filter((directory) => !directory.includes("node_modules/.bin"))
    .join(delimiter),
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  // After a failed install, npx must not fetch someone else's pg-drain.
  npm_config_yes: "false",
};

// Where the server runs in a container, this machine may have no psql. The manual uses it only to load a file.
const PSQL = `psql() {
  node -e 'const [pg, url, , , file] = process.argv.slice(1), pool = new (require(pg).Pool)({ connectionString: url });
    pool.query(fs.readFileSync(file, "utf8")).then(() => pool.end())' "${checkout}/node_modules/pg" "$@"
}`;

export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "pg-drain-user-"));
  afterTest(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Starts a script as a user would. It and all that it starts are killed when the test ends. */
export function startShell(script: string, cwd: string, env: NodeJS.ProcessEnv = {}) {
  const child = spawn("bash", ["-ec", `${PSQL}\n${script}`], { cwd, env: { ...userEnv, ...env }, detached: true });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  let isRunning = true;
  const done = once(child, "close").then(([code]) => {
    isRunning = false;
    return { code, ...output };
  });
  const signal = (name: NodeJS.Signals) => isRunning && process.kill(-(child.pid as number), name);
  afterTest(async () => {
    signal("SIGKILL");
    await done;
  });
  return { done, output, signal, type: (text: string) => child.stdin.write(text) };
}

/** Runs a script that must succeed. */
export async function shell(script: string, cwd: string, env?: NodeJS.ProcessEnv) {
  const result = await startShell(script, cwd, env).done;
  expect(result.code, `${script}\n${result.stdout}\n${result.stderr}`).toBe(0);
  return result;
}

/** A git repository with this checkout's files as they stand, committed or not. */
export async function cloneCheckout(): Promise<string> {
  const clone = temporaryFolder();
  const files = execFileSync("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], {
    cwd: checkout,
  });
  for (const file of files.toString().split("\0")) {
    if (file && existsSync(join(checkout, file))) cpSync(join(checkout, file), join(clone, file));
  }
  const identity = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false";
  await shell(`git init -q; git add .; git ${identity} commit -qm snapshot`, clone);
  return clone;
}

/** Compiles a user's code in a folder where the package is installed. */
export async function expectTypesToCheck(folder: string): Promise<void> {
  cpSync(join(import.meta.dirname, "typed"), folder, { recursive: true });
  const tsc = `"${checkout}/node_modules/.bin/tsc" --noEmit --strict --module nodenext --target es2023 --types node`;
  // Only the worker's declarations reach drizzle's, which do not pass a check of libraries.
  await shell(`${tsc} producer.mts; ${tsc} --skipLibCheck embedded.mts`, folder);
}

/** The fenced blocks of a Markdown text. */
export function codeBlocks(markdown: string): { language: string; code: string }[] {
  return [...markdown.matchAll(/^```(\w*)\n(.*?)^```/gms)].map(([, language = "", code = ""]) => ({ language, code }));
}
