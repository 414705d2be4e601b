import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, codeBlocks, shell, startShell, temporaryFolder } from "../package/consumer.ts";
import type { TestDatabase } from "./database.ts";

type Block = ReturnType<typeof codeBlocks>[number];
type Outcome = Awaited<ReturnType<typeof shell>>;

export interface Reader {
  readonly db: TestDatabase;
  /** A new temporary folder unless given. */
  readonly folder?: string;
  readonly env?: NodeJS.ProcessEnv;
  /** The folder has the package installed. Otherwise `pg-drain` and `npx pg-drain` run this checkout's build. */
  readonly isInstalled?: boolean;
  /** The names that `ts` blocks use, their imports too. */
  readonly scope?: Record<string, unknown>;
  /** With this, each line of an `sh` block runs alone, and this says whether it did what its `# comment` says. */
  readonly checkLine?: (comment: string, outcome: Outcome) => unknown;
  /** Gives the block to run in this one's place, or nothing to leave it out. */
  readonly adapt?: (block: Block) => Block | undefined;
}

const BUILT = `
  export NODE_COMPILE_CACHE="${checkout}/node_modules/.cache/pg-drain"
  pg-drain() { "${process.execPath}" "${checkout}/dist/cli/main.js" "$@"; }
  npx() { if [[ $1 == pg-drain ]]; then "$@"; else command npx "$@"; fi; }`;

export function readPage(path: string): string {
  return readFileSync(join(checkout, path), "utf8");
}

/** Runs a `ts` block, and gives the value that the expression `result` has at its end. */
export function runCode(code: string, scope: Record<string, unknown>, result = "undefined"): Promise<unknown> {
  const body = `return (async () => { ${code.replace(/^import .*/gm, "")}; return ${result}; })()`;
  return new Function(...Object.keys(scope), body)(...Object.values(scope));
}

/**
 * Follows a text's code blocks in order, as its reader would, and gives what the `sh` blocks printed.
 *
 * - `sql` is sent to the database. After `-- ERROR: ` comes the error that it must end with.
 * - `json` is added to pg-drain.config.json, and `js` is saved under the name in its first comment.
 * - `ts` runs in `scope`, and `sh` in bash, where it must succeed.
 * - In any other block, each `$ command` must print the lines below it, if there are any.
 */
export async function followBlocks(markdown: string, reader: Reader): Promise<string> {
  const { db, folder = temporaryFolder(), scope = {}, checkLine, adapt = (block) => block } = reader;
  const env = { DATABASE_URL: db.url, ...reader.env };
  const script = (commands: string) => `${reader.isInstalled ? "" : BUILT}\n${commands}`;
  let printed = "";

  async function runSql(code: string) {
    const [, error] = code.split("-- ERROR: ");
    if (error) await expect(db.query(code)).rejects.toThrow(error.trim());
    else await db.query(code);
  }

  function addToConfig(code: string) {
    const file = join(folder, "pg-drain.config.json");
    const config = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
    writeFileSync(file, JSON.stringify({ ...config, ...JSON.parse(code) }));
  }

  async function runCommands(code: string) {
    if (!checkLine) return (await shell(script(code), folder, env)).stdout;
    for (const line of code.trim().split("\n")) {
      const [command, comment = ""] = line.split(/ +# /);
      const outcome = await startShell(script(command), folder, env).done;
      try {
        await checkLine(comment, outcome);
      } catch (cause) {
        throw new Error(`${line}\n${outcome.stdout}${outcome.stderr}`, { cause });
      }
    }
    return "";
  }

  async function runTranscript(code: string) {
    for (const [, command, shown] of code.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm)) {
      const outcome = await startShell(script(command), folder, env).done;
      // A command that ends otherwise, such as a plan that finds a refusal, is held to what it shows.
      if (shown) expect(outcome.stdout, `${command}\n${outcome.stderr}`).toBe(shown);
      if (!shown || !/^(npx )?pg-drain (plan|doctor|verify) /.test(`${command} `))
        expect(outcome.code, `${command}\n${outcome.stderr}`).toBe(0);
    }
  }

  for (const written of codeBlocks(markdown)) {
    const { language, code } = adapt(written) ?? { language: "", code: "" };
    if (language === "sql") await runSql(code);
    else if (language === "json") addToConfig(code);
    else if (language === "js") writeFileSync(join(folder, /^\/\/ (\S+)/.exec(code)?.[1] as string), code);
    else if (language === "ts") await runCode(code, scope);
    else if (language === "sh") printed += await runCommands(code);
    else await runTranscript(code);
  }
  return printed;
}
