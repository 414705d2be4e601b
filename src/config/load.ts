import { isUtf8 } from "node:buffer";
import { existsSync, lstatSync, realpathSync, statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname, extname, isAbsolute, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { parse, printParseErrorCode, visit } from "jsonc-parser";
import { usageError } from "../errors.ts";
import { OpenedFile } from "./extends.ts";
import { type Config, parseConfig } from "./schema.ts";

const CONFIG_FILES: readonly string[] = ["pg-drain.config.ts", "pg-drain.config.mjs", "pg-drain.config.json"];
const LIKELY_SLIPS = "js cjs mts cts jsonc json5 yaml yml toml ts.txt mjs.txt json.txt".split(" ");

/** The nearest configuration file, in the working directory or above it, as a relative path. */
export function findConfigFile(): string | undefined {
  for (let folder = "."; ; folder = join(folder, "..")) {
    const file = configFileIn(folder);
    if (file && folder !== ".") requireTrusted(file);
    if (file || resolve(folder) === resolve(folder, "..")) return file;
  }
}

function configFileIn(folder: string): string | undefined {
  const present = (names: readonly string[]): string[] => names.map((name) => join(folder, name)).filter(existsSync);
  const [file, other] = present(CONFIG_FILES);
  if (other)
    throw usageError("invalid_config", `Both ${file} and ${other} exist. Remove one, or choose with --config.`);
  if (file) return file;
  // Going on without a file that was meant as the configuration would drop its guards and hooks.
  const [misnamed] = present(LIKELY_SLIPS.map((ending) => `pg-drain.config.${ending}`));
  if (!misnamed) return undefined;
  const remedy = `Call it ${CONFIG_FILES.join(" or ")}, choose it with --config, or say --no-config.`;
  throw usageError("invalid_config", `${misnamed} is not read by that name. ${remedy}`);
}

/** A configuration is code, and anyone can leave a file in a shared folder such as /tmp. */
function requireTrusted(file: string): void {
  if ([0, process.getuid?.(), statSync(".").uid].includes(lstatSync(file).uid)) return;
  const remedy = "Choose it with --config if you trust it, or say --no-config.";
  throw usageError("invalid_config", `${file} belongs to another user. ${remedy}`);
}

export async function loadConfig(file: string): Promise<Config> {
  return parseConfig(await readWithExtends(file, []), file);
}

/** The file's value, with each path in `extends` opened. `above` are the files that led here. */
async function readWithExtends(file: string, above: readonly string[]): Promise<unknown> {
  const value = (await readConfig(file)) as { extends?: unknown } | null;
  if (!Array.isArray(value?.extends)) return value;
  const chain = [...above, file];
  const open = async (entry: string): Promise<OpenedFile> => {
    const path = isAbsolute(entry) ? entry : join(dirname(file), entry);
    if (!existsSync(path)) {
      const remedy = "A path starts from the folder of the file that names it.";
      throw usageError("invalid_config", `Cannot use ${file}: extends: there is no file ${path}. ${remedy}`);
    }
    if (chain.some((earlier) => realpathSync(earlier) === realpathSync(path))) {
      const circle = [...chain, path].join(" extends ");
      throw usageError("invalid_config", `Cannot use ${file}: extends is circular: ${circle}. Remove one entry.`);
    }
    return new OpenedFile(path, await readWithExtends(path, chain));
  };
  const entries = value.extends.map((entry: unknown) => (typeof entry === "string" && entry ? open(entry) : entry));
  return { ...value, extends: await Promise.all(entries) };
}

/** The file's value as it is written, not yet checked. */
export async function readConfig(file: string): Promise<unknown> {
  if (!existsSync(file)) throw usageError("invalid_config", `There is no configuration file ${file}. Check --config.`);
  return read(file).catch((error: unknown) => {
    throw usageError(
      "invalid_config",
      `Cannot read ${file}: ${error instanceof Error ? error.message : String(error)}`,
    );
  });
}

async function read(file: string): Promise<unknown> {
  const bytes = await readFile(file);
  // Node would import such a module with its letters replaced, which changes what a `where` matches.
  if (!isUtf8(bytes)) throw new Error("it is not UTF-8. Save it in that encoding.");
  return /^\.jsonc?$/i.test(extname(file)) ? parseJson(new TextDecoder().decode(bytes)) : readModule(file);
}

/** Node's own import would read a .ts file as CommonJS under a package.json that says so, as `npm init` writes. */
async function importTypeScript(url: string): Promise<{ default?: unknown }> {
  const { createJiti } = await import("jiti");
  return createJiti(import.meta.url, { fsCache: false, interopDefault: false }).import(url);
}

async function readModule(file: string): Promise<unknown> {
  const url = pathToFileURL(file).href;
  const module = await (extname(file) === ".ts" ? importTypeScript(url) : import(url));
  if (module.default === undefined) throw new Error("it has no default export. Write: export default { … }");
  return module.default;
}

/** JSON as people write it, with comments and trailing commas. */
function parseJson(text: string): unknown {
  const objects: Set<string>[] = [];
  const options = { allowTrailingComma: true };
  visit(
    text,
    {
      onObjectBegin: () => void objects.push(new Set()),
      onObjectEnd: () => void objects.pop(),
      // The later one would win silently, and could drop a guard or a filter.
      onObjectProperty: (name, _offset, _length, line) => {
        if (objects.at(-1)?.has(name)) throw new Error(`"${name}" stands twice, again on line ${line + 1}. Keep one.`);
        objects.at(-1)?.add(name);
      },
      onError: (code, _offset, _length, line, column) => {
        const problem = printParseErrorCode(code)
          .replace(/\B[A-Z]/g, " $&")
          .toLowerCase();
        throw new Error(
          `${problem} at line ${line + 1}, column ${column + 1}. Write JSON in UTF-8, with straight double quotes.`,
        );
      },
    },
    options,
  );
  return parse(text, [], options);
}
