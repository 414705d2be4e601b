import { spawnSync } from "node:child_process";
import { chosenMajor, newestMajor } from "./binaries.ts";
import type { Server } from "./cluster.ts";
import { type ServerOptions, startLocalServer } from "./local.ts";

/** Starts a throwaway server: in a container where Docker answers, unless PG_BIN asks for local binaries. */
export function startServer(options: ServerOptions = {}): Promise<Server> {
  return !process.env.PG_BIN && dockerAnswers() ? startContainer(options) : startLocalServer(options);
}

function dockerAnswers(): boolean {
  return spawnSync("docker", ["info"], { stdio: "ignore", timeout: 10_000 }).status === 0;
}

async function startContainer({ settings = {}, major }: ServerOptions): Promise<Server> {
  // Imported late, because it is slow to load and throws on older Node.
  const { PostgreSqlContainer } = await import("@testcontainers/postgresql");
  const flags = Object.entries(settings).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
  const container = await new PostgreSqlContainer(`postgres:${chosenMajor(major) ?? newestMajor}`)
    .withCommand(["postgres", ...flags])
    .start();
  return {
    url: container.getConnectionUri(),
    stop: async () => {
      await container.stop();
    },
  };
}
