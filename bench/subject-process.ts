import { fork } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { Dataset } from "./datasets.ts";
import type { MethodName } from "./methods.ts";
import type { Timing } from "./subject.ts";

export interface Subject {
  /** Does the timed work, and gives what it printed too. */
  run(): Promise<{ timing: Timing; output: string }>;
  close(): Promise<void>;
}

const NODE_COMPILE_CACHE = resolve(import.meta.dirname, "../node_modules/.cache/pg-drain");

/** Starts subject.ts in an empty folder, and waits until the method has done its set-up. */
export async function startSubject(
  url: string,
  method: MethodName,
  { sql: _, ...dataset }: Dataset,
  profileFile?: string,
): Promise<Subject> {
  const cwd = mkdtempSync(join(tmpdir(), "pg-drain-bench-"));
  const read = (file: string): string => readFileSync(join(cwd, file), "utf8");
  // Writes to a file are synchronous, so none is lost when the process exits.
  const outputs = ["stdout", "stderr"].map((file) => openSync(join(cwd, file), "w"));
  const child = fork(new URL("subject.ts", import.meta.url), [method, JSON.stringify(dataset), "timing"], {
    cwd,
    env: { ...process.env, NODE_COMPILE_CACHE, DATABASE_URL: url },
    execArgv: profileFile ? ["--cpu-prof", "--cpu-prof-dir=/", `--cpu-prof-name=${resolve(profileFile)}`] : [],
    stdio: ["ignore", ...outputs, "ipc"],
  });
  for (const output of outputs) closeSync(output);
  const exited = once(child, "exit");
  const failure = (): Error => new Error(`Method ${method} failed:\n${read("stdout")}${read("stderr")}`);
  const close = async (): Promise<void> => {
    child.kill("SIGKILL");
    await exited;
    rmSync(cwd, { recursive: true });
  };

  const [first] = await Promise.race([once(child, "message"), exited]);
  if (first !== "ready") {
    const error = failure();
    await close();
    throw error;
  }
  return {
    async run() {
      child.send("go");
      const [code] = await exited;
      if (code !== 0) throw failure();
      return { timing: JSON.parse(read("timing")), output: read("stdout") };
    },
    close,
  };
}
