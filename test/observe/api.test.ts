import { describe, expect, test } from "vitest";
import { createMigratedDatabase, type TestDatabase } from "../support/database.ts";
import { droppingServer, endpoints, VISITS } from "./support.ts";

const POLICIES = Array.from({ length: 30 }, (_, i) => `p${String(i).padStart(2, "0")}`);
const policies = (count: number) => ({
  retention: Object.fromEntries(POLICIES.slice(0, count).map((name) => [name, VISITS])),
});

function addDrains(db: TestDatabase, count: number) {
  return db.query(
    `INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by, status, finished_at, deleted_by_table)
     SELECT 'public.t' || n, jsonb_build_object('id', n::text), 'test',
            CASE n % 100 WHEN 1 THEN 'failed' ELSE 'completed' END, now(), jsonb_build_object('public.t' || n, n)
     FROM generate_series(1, $1::int) n`,
    [count],
  );
}

/** `count` finished runs, each with a task, for each of the first `policyCount` policies. */
function addRuns(db: TestDatabase, policyCount: number, count: number) {
  return db.query(
    `WITH added AS (
       INSERT INTO pgdrain.runs (policy, definition, requested_by, status, finished_at)
       SELECT policy, '', 'test', 'completed', now() FROM generate_series(1, $2::int) n, unnest($1::text[]) policy
       ORDER BY n RETURNING id)
     INSERT INTO pgdrain.tasks (run_id, task) SELECT id, '{}' FROM added`,
    [POLICIES.slice(0, policyCount), count],
  );
}

const LISTS = [
  { path: "/v1/drains?", field: "drains" },
  { path: "/v1/drains?status=failed&", field: "drains" },
  { path: "/v1/policies?", field: "policies" },
  { path: "/v1/policies/p00/runs?", field: "runs" },
  { path: "/v1/policies/p01/runs?", field: "runs" },
];

test("each list, and a scrape, costs the same number of queries however much is on record", async () => {
  const db = await createMigratedDatabase();
  const measure = async (policyCount: number) => {
    const api = endpoints(db.url, policies(policyCount));
    const queries: Record<string, number> = { "/metrics": (await api.statementsOf("/metrics")).length };
    const items: number[] = [];
    for (const { path, field } of LISTS) {
      queries[path] = (await api.statementsOf(path)).length;
      items.push((await api.get(path)).body[field].length);
    }
    return { queries, items };
  };

  await addDrains(db, 1);
  await addRuns(db, 2, 1);
  const few = await measure(2);
  await addDrains(db, 500);
  await addRuns(db, 30, 20);
  const many = await measure(30);

  expect(few.items).toEqual([1, 1, 2, 1, 1]);
  expect(many.items).toEqual([100, 6, 30, 21, 21]);
  expect(many.queries).toEqual(few.queries);
  for (const count of Object.values(many.queries)) expect(count).toBeGreaterThan(0);
});

describe("pages", () => {
  test("give every item once and in order, whichever worker serves them and whatever arrives meanwhile", async () => {
    const db = await createMigratedDatabase();
    await addDrains(db, 201);
    await addRuns(db, 30, 6);
    const workers = [endpoints(db.url, policies(30)), endpoints(db.url, policies(30))] as const;

    for (const { path, field } of LISTS) {
      const whole = (await workers[0].get(`${path}max_results=1000`)).body;
      expect(whole.next_page_token).toBeNull();
      const size = Math.ceil(whole[field].length / 3);
      const seen = [];
      for (let token = "", page = 0; token !== null; page++) {
        const { body } = await workers[page % 2 ? 1 : 0].get(`${path}max_results=${size}&page_token=${token}`);
        expect(body[field]).not.toEqual([]);
        seen.push(...body[field]);
        token = body.next_page_token;
        await addDrains(db, 1);
      }
      expect(seen).toEqual(whole[field]);
    }
  });

  test("hold 1,000 at most, and a deep one reads only its own rows", async () => {
    const db = await createMigratedDatabase();
    await addDrains(db, 10_000);
    await addRuns(db, 30, 200);
    await db.query("ANALYZE");
    const api = endpoints(db.url, policies(30));
    for (const size of ["1001", "9".repeat(400)])
      expect((await api.get(`/v1/drains?max_results=${size}`)).body.drains).toHaveLength(1000);

    type Plan = { Plans?: Plan[] } & Record<string, number>;
    const rowsRead = (node: Plan): number =>
      "Relation Name" in node
        ? ((node["Actual Rows"] ?? 0) + (node["Rows Removed by Filter"] ?? 0)) * (node["Actual Loops"] ?? 0)
        : 0;
    const mostRead = (node: Plan): number => Math.max(rowsRead(node), ...(node.Plans ?? []).map(mostRead));

    for (const { path } of LISTS) {
      const token = (await api.get(`${path}max_results=20`)).body.next_page_token;
      const statements = await api.statementsOf(`${path}max_results=5&page_token=${token}`);
      const reads = statements.filter(({ text }) => /"(drains|runs|tasks)"/.test(text));
      expect(reads).not.toEqual([]);
      for (const { text, values } of reads) {
        const [explained] = await db.query(`EXPLAIN (ANALYZE, FORMAT JSON) ${text}`, values);
        // The planner may walk the primary key past other statuses or policies, but never reads the table.
        expect(mostRead(explained?.["QUERY PLAN"][0].Plan), text).toBeLessThan(1_000);
      }
    }
  });
});

describe("bad input", () => {
  const invalid = { status: 400, body: { error_code: "INVALID_PARAMETER_VALUE" } };

  test("a token that was not issued for the list, or a size that is none, is a 400", async () => {
    const db = await createMigratedDatabase();
    await addDrains(db, 201);
    await addRuns(db, 2, 2);
    const api = endpoints(db.url, policies(2));
    const issued: string[] = [];
    for (const { path } of LISTS) issued.push((await api.get(`${path}max_results=1`)).body.next_page_token);

    for (const [i, { path }] of LISTS.entries()) {
      const own = issued[i] as string;
      const forged = ["7", "-1", "9".repeat(30), "1e3", "\0", ""].map(
        (position) => `${Buffer.from(position).toString("base64url")}.${own.split(".")[1]}`,
      );
      const undecodable = [".", "%00", "%ff%fe", "%E0%A4%A", "null", "x".repeat(5_000), own.slice(0, -1), `${own}.`];
      for (const token of [...forged, ...undecodable, ...issued.filter((other) => other !== own)])
        expect(await api.get(`${path}page_token=${token}`), `${path} ${token}`).toMatchObject(invalid);
      for (const size of ["0", "-1", "1.5", "1e3", "ten", "", "%00"])
        expect(await api.get(`${path}max_results=${size}`), `${path} ${size}`).toMatchObject(invalid);
      expect((await api.get(`${path}page_token=${own}`)).status).toBe(200);
    }

    await db.query("UPDATE pgdrain.installation SET secret = 'of another database'");
    expect(await api.get(`/v1/drains?page_token=${issued[0]}`)).toMatchObject(invalid);
  });

  test("a malformed id or status is a 400, and whatever does not exist is a 404", async () => {
    const api = endpoints((await createMigratedDatabase()).url, policies(1));
    for (const id of ["abc", "-1", "1.0", "9223372036854775808", "9".repeat(100), "%00", "%E0%A4%A"])
      expect(await api.get(`/v1/drains/${id}`), id).toMatchObject(invalid);
    expect(await api.get("/v1/drains?status=done")).toMatchObject(invalid);

    const names = ["p99", "__proto__", "constructor", "%00", "%ff"].map((name) => `/v1/policies/${name}/runs`);
    for (const path of ["/v1/drains/0", "/v1/drains/9223372036854775807", "/v1/nothing", "/", ...names])
      expect(await api.get(path), path).toMatchObject({ status: 404, body: { error_code: "NOT_FOUND" } });
    for (const method of ["POST", "PUT", "DELETE"])
      expect((await api.request("/v1/drains", { method })).status).toBe(404);
  });
});

test("a drain and a run say why they stand still, and a policy shows its latest run only", async () => {
  const db = await createMigratedDatabase("CREATE TABLE seats (hall text, seat bigint, PRIMARY KEY (hall, seat))");
  await db.query(`SELECT pgdrain.enqueue('seats', '{"hall": "a", "seat": "9007199254740993"}'::jsonb, 'ticket-7')`);
  await db.query("UPDATE pgdrain.drains SET due_at = now() + interval '1 day'");
  await addRuns(db, 1, 2);
  await db.query(`
    INSERT INTO pgdrain.runs (policy, definition, requested_by, status) VALUES ('p00', '', 'test', 'running');
    INSERT INTO pgdrain.tasks (run_id, task, waiting) VALUES (3, '{}', NULL), (3, '{}', '{"reason": "lock", "blockingPid": 77}')`);
  const api = endpoints(db.url, policies(2));

  expect((await api.get("/v1/drains/1")).body).toMatchObject({
    id: "1",
    table: "public.seats",
    key: { hall: "a", seat: "9007199254740993" },
    requestedBy: "ticket-7",
    waiting: { reason: "delay" },
  });
  expect((await api.get("/v1/policies")).body.policies).toMatchObject([
    { name: "p00", paused: false, latestRun: { id: "3", tasksLeft: 2, waiting: { reason: "lock", blockingPid: 77 } } },
    { name: "p01", latestRun: null },
  ]);

  await db.query("INSERT INTO pgdrain.pauses VALUES ('*')");
  expect((await api.get("/v1/drains/1")).body.waiting.reason).toBe("paused");
  expect((await api.get("/v1/policies/p00/runs")).body.runs).toMatchObject([
    { id: "3", waiting: { reason: "paused" } },
    { id: "2", waiting: null },
    { id: "1", waiting: null },
  ]);
});

describe("access", () => {
  const denied = { status: 401, body: { error_code: "UNAUTHENTICATED" } };

  // These requests go straight to the handler: nothing listens, and no name is looked up.
  test("without a token, /v1 answers only on loopback and under a loopback name", async () => {
    const { url } = await createMigratedDatabase();
    const local = endpoints(url);
    for (const name of ["localhost", "127.0.0.1:9464", "[::1]"])
      expect((await local.get(`http://${name}/v1/drains`)).status).toBe(200);
    for (const name of ["page.example", "127.0.0.1.example"])
      expect(await local.get(`http://${name}/v1/drains`)).toMatchObject(denied);

    const open = endpoints(url, { http: { host: "0.0.0.0" } });
    for (const path of ["/v1/drains/1", ...LISTS.map(({ path }) => path)])
      expect(await open.get(path)).toMatchObject(denied);
    for (const path of ["/metrics", "/healthz", "/readyz"]) expect((await open.request(path)).status).toBe(200);
  });

  test("a configured token is needed everywhere, whatever characters it holds", async () => {
    const { url } = await createMigratedDatabase();
    const token = "s3cr=t!@#$ word";
    for (const host of ["0.0.0.0", "127.0.0.1"]) {
      const api = endpoints(url, { http: { host, token } });
      expect((await api.get("/v1/drains", { Authorization: `Bearer ${token}` })).status).toBe(200);
      expect(await api.get("/v1/drains")).toMatchObject(denied);
      for (const header of ["Bearer wrong", `Bearer ${token}x`, "Bearer ", `Basic ${token}`, token])
        expect(await api.get("/v1/drains", { Authorization: header }), header).toMatchObject(denied);
    }
  });
});

describe("a database in trouble", () => {
  const unavailable = { status: 503, body: { error_code: "UNAVAILABLE" } };

  test("is a 503 while it is down", async () => {
    const api = endpoints(await droppingServer(), policies(2));
    for (const { path } of LISTS) expect(await api.get(path)).toMatchObject(unavailable);
  });

  test("behind a lock, a burst of requests and scrapes gets its answers and leaves the pool to the slices", async () => {
    const db = await createMigratedDatabase();
    const api = endpoints(db.url);
    const lock = await db.hold("LOCK pgdrain.drains");

    const burst = Promise.all(Array.from({ length: 30 }, () => api.get("/v1/drains")));
    const scrapes = await Promise.all(Array.from({ length: 30 }, api.scrape));
    for (const samples of scrapes) expect(samples.database_up).toBe(0);
    expect(api.pool.totalCount).toBeLessThan(5);
    for (const reply of await burst) expect(reply).toMatchObject(unavailable);

    await lock.rollback();
    expect((await api.get("/v1/drains")).status).toBe(200);
    expect((await api.scrape()).database_up).toBe(1);
  });
});
