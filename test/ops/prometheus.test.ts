import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { requestRun } from "../../src/store/runs.ts";
import { storeOn } from "../../src/store/store.ts";
import { allFinished, DAILY, liveWorker, MAIL, VISITS } from "../observe/support.ts";
import { freePort } from "../support/command.ts";
import { createMigratedDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { captures, lacks, promtool, read } from "./support.ts";

interface Panel {
  title: string;
  datasource?: { uid: string };
  targets?: { expr: string }[];
}

const panels = (JSON.parse(read("ops/dashboard.json")).panels as Panel[]).filter(({ targets }) => targets);
const config = { parents: { mailboxes: {} }, retention: { visits: { ...VISITS, schedule: DAILY } } };

/** Gives a function that evaluates a query as Grafana would send it, leaving out NaN. */
async function startPrometheus(targets: string[]) {
  const directory = mkdtempSync(join(tmpdir(), "pg-drain-prometheus-"));
  const file = join(directory, "prometheus.yml");
  const job = {
    job_name: "drainers",
    scrape_interval: "1s",
    static_configs: [{ targets, labels: { database: "mail" } }],
  };
  writeFileSync(file, JSON.stringify({ scrape_configs: [job] }));
  const address = `127.0.0.1:${await freePort()}`;
  const flags = [`--config.file=${file}`, `--storage.tsdb.path=${directory}/data`, `--web.listen-address=${address}`];
  const child = spawn("prometheus", flags, { stdio: "ignore" });
  await once(child, "spawn");
  const closed = once(child, "close");
  afterTest(async () => {
    child.kill("SIGKILL");
    await closed;
    rmSync(directory, { recursive: true });
  });

  return async (expression: string): Promise<number[]> => {
    const query = expression
      .replaceAll("$job", job.job_name)
      .replaceAll("$database", "mail")
      .replaceAll("$__rate_interval", "5m");
    const reply = await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)).json();
    if (reply.status !== "success") throw new Error(`${query}: ${reply.error}`);
    const values: number[] = reply.data.result.map(({ value }: { value: string[] }) => Number(value[1]));
    return values.filter((value) => !Number.isNaN(value));
  };
}

test("every panel follows the dashboard's data source, job and database", () => {
  expect(panels).not.toEqual([]);
  for (const { title, datasource, targets = [] } of panels) {
    expect(datasource?.uid, title).toMatch(/^\$\{datasource\}$/);
    for (const { expr } of targets) expect(expr).not.toMatch(/pgdrain_\w+\b(?!\{job="\$job", database="\$database")/);
  }
});

test.skipIf(lacks("prometheus") || lacks("promtool"))(
  "two live workers give data for every panel and alert, counted once (needs prometheus and promtool)",
  async () => {
    const db = await createMigratedDatabase(MAIL);
    const [worker, other] = await Promise.all([liveWorker(db, config), liveWorker(db, config)]);
    const query = await startPrometheus([worker.address, other.address]);
    // A rate needs a sample from before the work.
    await until(async () => (await query("count(pgdrain_build_info)"))[0] === 2);

    await db.query("SELECT pgdrain.enqueue('mailboxes', address) FROM mailboxes");
    await db.query("SELECT pgdrain.enqueue('mailboxes', 'nobody@example.com')");
    await requestRun(storeOn(db.pool), parseConfig({ retention: { visits: VISITS } }), "visits", "test");
    await allFinished(db);
    await until(async () => (await query("count(pgdrain_retention_last_run_deleted_rows == 39)"))[0] === 2);
    // A scrape reads the running work first, so one that the end falls into shows both.
    await until(async () => (await query("sum(pgdrain_remaining_rows)"))[0] === 0);
    await until(async () => (await query("sum(pgdrain_drain_duration_seconds_count)"))[0] === 2);
    await until(async () => (await query('count(pgdrain_drains{status="refused"} == 1)'))[0] === 2);

    const shown: Record<string, number[]> = {};
    for (const { title, targets = [] } of panels) {
      for (const { expr } of targets) {
        shown[title] = (await query(expr)).sort();
        expect(shown[title], `${title}: ${expr}`).not.toEqual([]);
      }
    }
    expect(shown).toMatchObject({
      Workers: [2],
      "Failing policies": [0],
      "Refused requests": [0],
      Backlog: [0, 0],
      "Rows left": [0, 0],
      ETA: [0, 0],
      "Oldest due drain": [0],
      "Drains by status": [0, 0, 0, 0, 1],
      "Rows deleted by the last run": [39],
      "Protected rows": [1],
    });

    // The rules' own cases make their series up, so they would not notice a renamed metric or label.
    for (const selector of new Set(captures(read("ops/alerts.yml"), /(pgdrain_\w+(\{.*?\})?)/g)))
      expect(await query(selector), selector).not.toEqual([]);

    const exposition = await (await worker.request("/metrics")).text();
    expect(promtool(["check", "metrics"], exposition)).toEqual({ status: 0, output: "" });
    const documented = captures(read("docs/reference/monitoring.md"), /^\| `(pgdrain_\w+)` \|/gm);
    expect(documented.sort()).toEqual(captures(exposition, /^# TYPE (\w+)/gm).sort());
  },
);
