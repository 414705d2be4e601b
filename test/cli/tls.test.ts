import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { serverAccount } from "../../scripts/postgres/account.ts";
import { startLocalServer } from "../../scripts/postgres/index.ts";
import { createPool } from "../../src/db/pool.ts";
import { temporaryFolder } from "../package/consumer.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";

function selfSigned(folder: string, name: string) {
  const [key, certificate] = [join(folder, `${name}.key`), join(folder, `${name}.crt`)];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost";
  execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", certificate], { stdio: "ignore" });
  chmodSync(key, 0o600);
  if (serverAccount) chownSync(key, serverAccount.uid, serverAccount.gid);
  return certificate;
}

const IS_ENCRYPTED = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

test("each sslmode, in the URL or the environment, connects as psql does", async () => {
  const server = await startLocalServer({ settings: { fsync: "off" } });
  afterTest(() => server.stop());
  const [own, other] = [selfSigned(server.dataDirectory, "server"), selfSigned(temporaryFolder(), "other")];
  const [home, homeWithRoot] = [temporaryFolder(), temporaryFolder()];
  mkdirSync(join(homeWithRoot, ".postgresql"));
  cpSync(other, join(homeWithRoot, ".postgresql/root.crt"));

  async function ours(url: string, env: Record<string, string> = {}) {
    for (const [name, value] of Object.entries({ HOME: home, ...env })) vi.stubEnv(name, value);
    try {
      const pool = createPool(2, url);
      const [result] = await Promise.all([pool.query(IS_ENCRYPTED), pool.query("SELECT")]).finally(() => pool.end());
      return result.rows[0].ssl;
    } catch {
      return "refused";
    } finally {
      vi.unstubAllEnvs();
    }
  }
  function psql(url: string, env: Record<string, string> = {}) {
    try {
      const options = { env: { HOME: home, ...env }, stdio: "pipe" } as const;
      return String(execFileSync(join(server.bin, "psql"), ["-XAtc", IS_ENCRYPTED, url], options)).trim();
    } catch {
      return "refused";
    }
  }
  async function expectSame(url: string, env?: Record<string, string>) {
    expect(await ours(url, env), `${url.replace(/.*@/, "")} ${JSON.stringify(env)}`).toBe(psql(url, env));
  }
  async function expectEachMode() {
    for (const mode of ["disable", "allow", "prefer", "require", "verify-ca", "verify-full", "requre"]) {
      await expectSame(`${server.url}?sslmode=${mode}`);
      await expectSame(server.url, { PGSSLMODE: mode });
    }
  }

  await expectEachMode();
  const admin = createPool(1, server.url);
  afterTest(() => admin.end());
  await admin.query("ALTER SYSTEM SET ssl = on");
  await admin.query("SELECT pg_reload_conf()");
  await until(() => psql(`${server.url}?sslmode=require`) === "true");
  await expectEachMode();
  for (const url of [server.url, server.url.replace("127.0.0.1", "localhost")]) {
    for (const mode of ["require", "verify-ca", "verify-full"]) {
      for (const root of [own, other]) {
        await expectSame(`${url}?sslmode=${mode}&sslrootcert=${root}`);
        await expectSame(`${url}?sslmode=${mode}`, { PGSSLMODE: "disable", PGSSLROOTCERT: root });
      }
    }
  }
  // psql 14 finds the home folder without HOME, so it cannot be asked.
  expect(await ours(`${server.url}?sslmode=require`, { HOME: homeWithRoot })).toBe("refused");

  for (const [type, refusedMode] of [
    ["hostssl", "disable"],
    ["hostnossl", "require"],
  ]) {
    writeFileSync(join(server.dataDirectory, "pg_hba.conf"), `${type} all all all scram-sha-256\n`);
    await admin.query("SELECT pg_reload_conf()");
    await until(() => psql(`${server.url}?sslmode=${refusedMode}`) === "refused");
    await expectEachMode();
  }
});

test("a parameter that pg would drop in silence is an error that quotes no value", async () => {
  const { url } = await createDatabase("CREATE TABLE projects (id int PRIMARY KEY)");
  const refused = "channel_binding=require gssencmode=require require_auth=md5 sslpassword=hunter2 sslMode=require";
  for (const parameter of `${refused} sslaccept=strict ssl_min_protocol_version=TLSv1.3 dbname=x search_path=x`.split(
    " ",
  ))
    expect(() => createPool(1, `${url}?${parameter}`)).toThrow(
      `The URL's ${parameter.split("=")[0]} cannot be honoured`,
    );

  const plan = (query: string, env = {}) => runCommand(["plan", "projects"], { url: url + query, env });
  const [password, variable, harmless] = await Promise.all([
    plan("?sslpassword=hunter2"),
    plan("", { PGCHANNELBINDING: "require" }),
    plan("?sslmode=prefer&channel_binding=prefer&gssencmode=disable&connection_limit=5"),
  ]);
  expect(password).toMatchObject({ code: 2, stderr: expect.not.stringContaining("hunter2") });
  expect(variable).toMatchObject({ code: 2, stderr: expect.stringContaining("PGCHANNELBINDING") });
  expect(harmless).toMatchObject({ code: 0, stderr: "" });
});
