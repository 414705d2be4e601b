import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { chown, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createPool } from "../../src/db/pool.ts";
import { isRoot, serverAccount } from "../postgres/account.ts";
import { freePort } from "../postgres/free-port.ts";
import { until } from "./wait.ts";

/** Debian keeps it in /usr/sbin, which is not on every user's PATH. */
export const PGBOUNCER: string | undefined = [...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"]
  .map((directory) => join(directory, "pgbouncer"))
  .find((path) => existsSync(path));

/** Runs `work` with the address of a PgBouncer in transaction mode in front of `serverUrl`. */
export async function withPgBouncer<Result>(
  serverUrl: string,
  work: (url: string) => Promise<Result>,
  poolSize = 6,
): Promise<Result> {
  if (!PGBOUNCER) throw new Error("PgBouncer is not installed. On Debian: apt-get install pgbouncer");
  const server = new URL(serverUrl);
  const port = await freePort();
  const directory = await mkdtemp(join(isRoot ? "/tmp" : tmpdir(), "pg-drain-pgbouncer-"));
  const files = {
    users: `"${decodeURIComponent(server.username)}" "${decodeURIComponent(server.password)}"`,
    // Few server connections, taken in turn and wiped after each transaction, so that any session state shows.
    "pgbouncer.ini": [
      "[databases]",
      `* = host=${server.hostname} port=${server.port || 5432}`,
      "[pgbouncer]",
      "listen_addr = 127.0.0.1",
      `listen_port = ${port}`,
      "unix_socket_dir =",
      "auth_type = scram-sha-256",
      "auth_file = users",
      "pool_mode = transaction",
      `default_pool_size = ${poolSize}`,
      "server_round_robin = 1",
      "server_reset_query_always = 1",
    ].join("\n"),
  };
  for (const [name, content] of Object.entries(files)) await writeFile(join(directory, name), `${content}\n`);
  if (serverAccount)
    for (const name of ["", ...Object.keys(files)])
      await chown(join(directory, name), serverAccount.uid, serverAccount.gid);

  const child = spawn(PGBOUNCER, ["pgbouncer.ini"], { ...serverAccount, cwd: directory, stdio: "ignore" });
  const closed = once(child, "close");
  const url = Object.assign(new URL(serverUrl), { hostname: "127.0.0.1", port: String(port) }).href;
  const probe = createPool(1, url);
  try {
    await until("PgBouncer to answer", () => probe.query("SELECT")).finally(() => probe.end());
    return await work(url);
  } finally {
    child.kill("SIGKILL");
    await closed;
    await rm(directory, { recursive: true, force: true });
  }
}
