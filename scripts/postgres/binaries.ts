import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm, symlink } from "node:fs/promises";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { isRoot } from "./account.ts";

const run = promisify(execFile);

export const newestMajor = 18;
const supportedMajors = [newestMajor, 17, 16, 15, 14];

// Root's server runs as another user, who may be unable to enter the checkout. Only root can write to /var/cache.
const cacheDirectory = isRoot ? "/var/cache/pg-drain" : resolve(import.meta.dirname, "../../.cache");

/** The major version asked for by the caller or by PG_MAJOR. Undefined means that any supported one will do. */
export function chosenMajor(major?: number): number | undefined {
  const choice = major ?? (process.env.PG_MAJOR || undefined);
  if (choice === undefined) return undefined;
  if (!supportedMajors.includes(Number(choice))) {
    throw new Error(`PostgreSQL "${choice}" is not supported. Set PG_MAJOR to one of ${supportedMajors.join(", ")}.`);
  }
  return Number(choice);
}

/** The directory with initdb, pg_ctl and postgres: PG_BIN, else an installed server, else a fetched one. */
export async function findBinaries(major?: number): Promise<string> {
  const acceptable = major === undefined ? supportedMajors : [major];

  if (process.env.PG_BIN) {
    const bin = resolve(process.env.PG_BIN);
    if (await holdsServer(bin, acceptable)) return bin;
    throw new Error(`PG_BIN (${bin}) holds no PostgreSQL ${major ?? "14 to 18"} server. Correct it or unset it.`);
  }

  const candidates = [
    await outputOf("pg_config", ["--bindir"]),
    ...acceptable.map((each) => `/usr/lib/postgresql/${each}/bin`),
    ...acceptable.map((each) => join(fetchedPrefix(each), "bin")),
  ];
  for (const bin of candidates) {
    if (bin && (await holdsServer(bin, acceptable))) return bin;
  }
  return fetchBinaries(major ?? newestMajor);
}

async function holdsServer(bin: string, majors: number[]): Promise<boolean> {
  const version = await outputOf(join(bin, "postgres"), ["--version"]);
  return majors.includes(Number(version?.match(/\d+/)?.[0])) && existsSync(join(bin, "initdb"));
}

async function fetchBinaries(major: number): Promise<string> {
  if (!(await outputOf("micromamba", ["--version"]))) {
    throw new Error(
      `No PostgreSQL ${major} server found. Install one (and set PG_BIN to its bin directory), ` +
        "or install micromamba to have it fetched.",
    );
  }
  console.error(`Fetching PostgreSQL ${major} into ${cacheDirectory} with micromamba (first run only).`);
  await mkdir(cacheDirectory, { recursive: true });

  // A conda prefix cannot be moved. It is published by a link, so that no run ever sees half of one.
  const download = await mkdtemp(join(cacheDirectory, "download-"));
  const prefix = join(download, "prefix");
  try {
    const source = ["--override-channels", "--channel", "conda-forge", `postgresql=${major}`];
    await run("micromamba", ["create", "--yes", "--quiet", "--prefix", prefix, ...source]);
  } catch (error) {
    await rm(download, { recursive: true, force: true });
    throw error;
  }
  await run("chmod", ["a+rx", cacheDirectory]);
  await run("chmod", ["-R", "a+rX", download]);
  await symlink(prefix, join(download, "link"));
  await rename(join(download, "link"), fetchedPrefix(major));
  return join(prefix, "bin");
}

function fetchedPrefix(major: number): string {
  return join(cacheDirectory, `postgres-${major}`);
}

/** What a program prints, or undefined when it is missing or fails. */
function outputOf(program: string, args: string[]): Promise<string | undefined> {
  return run(program, args).then(
    ({ stdout }) => stdout.trim(),
    () => undefined,
  );
}
