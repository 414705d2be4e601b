import type pg from "pg";
import { beforeEach, expect, test } from "vitest";
import { type Config, type DrainOptions, drain, type Observer } from "../../src/index.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase } from "../support/database.ts";
import { openRelay } from "../support/relay.ts";
import { recordingPool } from "../support/statements.ts";
import { below, DELETE_PROJECT, PROJECT, PROJECTS } from "../support/twin.ts";

beforeEach(stopClock);

/** A busy machine would wake the readers, whose round trips hold up no batch. */
const ALONE = { readAhead: 0 };

/** The lock table has this many entries for each connection, unless max_locks_per_transaction is raised. */
const DEFAULT_LOCKS = 64;

const times = (count: number, sql: (i: number) => string) => Array.from({ length: count }, (_, i) => sql(i)).join("\n");

/** Three levels below the parent, with `width` further foreign keys of each kind on each of the upper two. */
const wide = (width: number, notesAction: string | null = "CASCADE") =>
  PROJECTS +
  below("projects", "issues", 2) +
  below("issues", "notes", 2, notesAction) +
  below("notes", "awards", 1) +
  times(
    width,
    (i) =>
      below("projects", `settings_${i}`, 1) +
      below("issues", `labels_${i}`, 1) +
      below("issues", `pins_${i}`, 1, "SET NULL") +
      below("notes", `invoices_${i}`, 0, "RESTRICT"),
  );

/** Each project has 2,000 events, spread evenly. */
const partitioned = (partitions: number) => `${PROJECTS}
  CREATE TABLE events (part int, project_id int REFERENCES projects ON DELETE CASCADE) PARTITION BY LIST (part);
  CREATE INDEX ON events (project_id);
  ${times(partitions, (i) => `CREATE TABLE events_${i} PARTITION OF events FOR VALUES IN (${i});`)}
  INSERT INTO events SELECT n % ${partitions}, id FROM projects, generate_series(1, 2000) n;`;

/** One whole drain through the library, connecting and reading the catalog included. */
async function measure(schema: string, options: DrainOptions) {
  const db = await createDatabase(schema);
  const relay = await openRelay(db);
  let batches = 0;
  const result = await drain(relay.pool, PROJECT, {
    ...ALONE,
    ...options,
    observer: { afterCommit: () => void batches++ },
  });
  expect(result.status).toBe("completed");
  expect(await db.count("projects")).toBe(1);
  return { roundTrips: relay.roundTrips, batches };
}

const HOOK = { hooks: { issues: { beforeDelete() {} } } };

test("a small parent in a wide graph with a hook takes 100 round trips at most", async () => {
  expect((await measure(wide(40), HOOK)).roundTrips).toBeLessThanOrEqual(100);
});

test("a second drain on a pool does not read the catalog again", async () => {
  const relay = await openRelay(await createDatabase(wide(1)));
  await drain(relay.pool, PROJECT, ALONE);
  const first = relay.roundTrips;
  await drain(relay.pool, { table: "projects", key: 2 }, ALONE);
  expect(relay.roundTrips - first).toBeLessThanOrEqual(first - 4);
});

test("a long chain with no index does not take a round trip for each row", async () => {
  const chain = `${PROJECTS}
    CREATE TABLE versions (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE,
                           previous_id int REFERENCES versions ON DELETE CASCADE);
    INSERT INTO versions SELECT n, CASE n WHEN 1 THEN 1 END, nullif(n - 1, 0) FROM generate_series(1, 300) n`;
  expect((await measure(chain, {})).roundTrips).toBeLessThan(150);
});

test.for<[string, action: string | null, Config]>([
  ["the server's cascade", "CASCADE", {}],
  ["fastCascade", "CASCADE", { fastCascade: true }],
  ["a hook", "CASCADE", HOOK],
  ["a link", null, { links: [{ from: "notes.issue_id", to: "issues.id" }] }],
  ["a followed key", "NO ACTION", { follow: ["notes.issue_id"] }],
])("round trips do not grow with the number of foreign keys (%s)", async ([, action, config]) => {
  const few = await measure(wide(1, action), config);
  const many = await measure(wide(12, action), config);
  // One more round trip for each key of any one kind would add eleven.
  expect(many.roundTrips).toBeLessThanOrEqual(few.roundTrips + 10);
});

test.for<[string, Config]>([
  ["the server's cascade", {}],
  ["fastCascade", { fastCascade: true }],
  ["a hook", { hooks: { events: { columns: ["part"], beforeDelete() {} } } }],
])("neither round trips nor batches grow with the number of partitions (%s)", async ([, config]) => {
  const few = await measure(partitioned(4), { ...config, batchSize: 500 });
  const many = await measure(partitioned(200), { ...config, batchSize: 500 });
  expect(many.batches).toBeLessThanOrEqual(few.batches + 15);
  expect(many.roundTrips / many.batches).toBeLessThanOrEqual(few.roundTrips / few.batches + 10);
});

test("a batch locks no more relations than the plain DELETE, and no partitions of a table that it leaves alone", async () => {
  const db = await createDatabase(partitioned(200) + below("projects", "issues", 2_000));
  const relationLocks = async (tx: pg.ClientBase): Promise<number> =>
    (await tx.query("SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' GROUP BY relation"))
      .rows.length;
  const client = await db.connect();
  await client.query(`BEGIN; ${DELETE_PROJECT}`);
  const native = await relationLocks(client);
  await client.query("ROLLBACK");

  const batches: { tables: string; locks: number }[] = [];
  const observer: Observer = {
    async beforeCommit(tx, { deletedByTable }) {
      batches.push({ tables: Object.keys(deletedByTable).join(), locks: await relationLocks(tx) });
    },
  };
  // The catalog and the preflight take locks too, and commit nothing.
  const relay = await openRelay(db);
  let mostEver = 0;
  relay.before = async () => {
    const held = `pg_locks JOIN pg_database d ON d.oid = database AND datname = '${db.name}'`;
    mostEver = Math.max(mostEver, await db.count(`(SELECT DISTINCT pid, relation FROM ${held}) locks`));
  };
  expect((await drain(relay.pool, PROJECT, { batchSize: 500, observer })).status).toBe("completed");
  const most = (some: typeof batches) => Math.max(...some.map(({ locks }) => locks));
  const elsewhere = batches.filter(({ tables }) => tables === "public.issues");
  expect(elsewhere).not.toEqual([]);
  expect(most(elsewhere)).toBeLessThanOrEqual(DEFAULT_LOCKS);
  expect(Math.max(most(batches), mostEver)).toBeLessThanOrEqual(native + DEFAULT_LOCKS);
});

test("rows at which many foreign keys point go in several batches, although they would fit in one", async () => {
  const schema = (keys: number) =>
    PROJECTS +
    below("projects", "boards", 1, null) +
    below("boards", "cards", 1_000) +
    times(keys, (i) => below("cards", `labels_${i}`, 0));
  const links = [{ from: "boards.project_id", to: "projects.id" }];
  expect((await measure(schema(2), { links })).batches).toBe(1);
  expect((await measure(schema(30), { links })).batches).toBeGreaterThan(2);
});

test("the preflight lists no rows of a table that cannot stop the drain", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "events", 10)} ${below("projects", "issues", 6_000)}
    ${below("issues", "invoices", 0, "RESTRICT")} INSERT INTO invoices VALUES (1, 6000)`);
  const { pool, sent } = recordingPool(db);
  await expect(drain(pool, PROJECT, { ...ALONE, batchSize: 100 })).rejects.toMatchObject({ code: "protected" });
  const lists = sent.filter((text) => text.includes("pgdrain_number")).join();
  expect(lists).toContain("public.issues");
  expect(lists).not.toContain("public.events");
});
