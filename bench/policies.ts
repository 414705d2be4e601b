// Each way in which a policy lets rows expire, against its best plain SQL. The table has a primary key, the index that
// `doctor` asks for, and no children: that is where the plain DELETE is cheapest, and a batch's own cost weighs most.
import type { Config } from "../src/index.ts";
import { part, scatter, TODAY } from "./datasets.ts";
import type { Method } from "./methods.ts";
import { command } from "./product.ts";
import type { Scenario } from "./scenarios.ts";

type Policy = NonNullable<Config["retention"]>[string];

interface Kind {
  readonly title: string;
  readonly policy: Omit<Policy, "table">;
  /** The table's columns beside `id`, from `g` and its time `at`. */
  readonly columns: string;
  /** Indexes and further tables. */
  readonly setUp: string;
  readonly plain: string;
  /** Where even SQL with no checks is far from `plain`: statements that each commit alone. */
  readonly bare?: readonly string[];
  readonly partitionBy?: string;
}

const CUTOFF = "now() - interval '30 days'";
const ROWS_A_GROUP = 100;
const PARTITIONS = 10;

function byAge(title: string, value: (time: string) => string, more: Partial<Policy> = {}, method = "btree"): Kind {
  return {
    title,
    policy: { column: "at", olderThan: "30 days", ...more },
    columns: `${value("at")} AS at`,
    setUp: `CREATE INDEX ON events USING ${method} (at)`,
    plain: `DELETE FROM events WHERE at < (SELECT ${value(CUTOFF)})`,
  };
}

const epoch = (time: string, perSecond: number): string => `(extract(epoch FROM ${time}) * ${perSecond})::bigint`;
const uuid = (time: string): string =>
  `(lpad(to_hex(${epoch(time, 1e3)}), 12, '0') || '70008' || lpad('', 15, '0'))::uuid`;

/** Of `rows` events, `share` are to go. */
function kinds(rows: number, share: number): Record<string, Kind> {
  const groups = Math.ceil(rows / ROWS_A_GROUP);
  const kept = ROWS_A_GROUP * (1 - share);
  const expires = "(at + interval '30 days') AT TIME ZONE 'UTC'";
  const byCustomer = "at + (SELECT keep FROM customers WHERE customers.id = events.customer_id)";
  const dropped = Array.from({ length: PARTITIONS * share }, (_, i) => `events_${i}`);
  return {
    age: byAge("by age", String),
    brin: byAge("by age, with BRIN", String, {}, "brin"),
    uuid: byAge("by UUIDv7", uuid),
    microseconds: byAge("by microseconds", (time) => epoch(time, 1e6), { columnUnit: "microseconds" }),
    nanoseconds: byAge("by nanoseconds", (time) => epoch(time, 1e9), { columnUnit: "nanoseconds" }),
    newest: {
      title: "by `keepNewest`",
      policy: { column: "at", keepNewest: { rows: kept, per: ["project_id"] } },
      columns: `g % ${groups} AS project_id, at`,
      setUp: "CREATE INDEX ON events (project_id, at)",
      plain: `DELETE FROM events WHERE ctid = ANY (ARRAY(SELECT ctid FROM (
        SELECT ctid, rank() OVER (PARTITION BY project_id ORDER BY project_id DESC, at DESC) FROM events) ranked WHERE rank > ${kept}))`,
    },
    expression: {
      title: "by an `expiresAt` expression",
      policy: { expiresAt: expires },
      columns: "at AT TIME ZONE 'UTC' AS at",
      setUp: `CREATE INDEX ON events ((${expires}))`,
      plain: `DELETE FROM events WHERE ${expires} < now()`,
    },
    subquery: {
      title: "by an `expiresAt` subquery",
      policy: { expiresAt: byCustomer },
      columns: `${scatter(groups)} AS customer_id, at`,
      setUp: `CREATE TABLE customers AS SELECT id, (29 + id % 3) * interval '1 day' AS keep FROM generate_series(1, ${groups}::bigint) id;
        ALTER TABLE customers ADD PRIMARY KEY (id)`,
      plain: "DELETE FROM events USING customers c WHERE c.id = customer_id AND at + keep < now()",
      bare: [`DELETE FROM events WHERE ${byCustomer} < now()`],
    },
    any: {
      title: "that nothing uses",
      policy: { olderThan: "any", where: "NOT EXISTS (SELECT FROM uses WHERE event_id = events.id)" },
      columns: "at",
      setUp: `CREATE TABLE uses AS SELECT g AS event_id FROM generate_series(1, ${rows}::bigint) g WHERE ${scatter(100)} > ${100 * share};
        CREATE INDEX ON uses (event_id)`,
      plain: "DELETE FROM events WHERE NOT EXISTS (SELECT FROM uses WHERE event_id = events.id)",
    },
    blank: {
      ...byAge("by blanking them with `set`", String, { set: { ip: "NULL" } }),
      columns: "at, '192.0.2.' || g % 250 AS ip",
      plain: `UPDATE events SET ip = NULL WHERE at < ${CUTOFF} AND ip IS NOT NULL`,
    },
    "blank-any": {
      ...byAge("by blanking what a `where` matches", String),
      policy: { olderThan: "any", where: `at < ${CUTOFF}`, set: { ip: "NULL" } },
      columns: "at, '192.0.2.' || g % 250 AS ip",
      plain: `UPDATE events SET ip = NULL WHERE at < ${CUTOFF} AND ip IS NOT NULL`,
    },
    partitions: {
      ...byAge("by `dropPartitions`", String, { dropPartitions: true }),
      partitionBy: "RANGE (at)",
      // A run reports how many rows went.
      plain: dropped.map((name) => `SELECT count(*) FROM ${name}; DROP TABLE ${name}`).join(";"),
    },
  };
}

/** The time at some share of the table: in order, with no row within ten days of the cutoff. */
function timeAt(position: string, share: number): string {
  const days = `CASE WHEN ${position} <= ${share} THEN 60 ELSE 20 END - 20 * ${position}`;
  return `timestamptz '${TODAY}' - interval '24 hours' * (${days})`;
}

function eventsOf({ columns, setUp, partitionBy }: Kind, rows: number, share: number): string {
  const select = `SELECT g AS id, ${columns} FROM generate_series(1, ${rows}::bigint) g,
    LATERAL (SELECT ${timeAt(`(g - 0.5) / ${rows}`, share)}) time (at)`;
  if (!partitionBy) return `CREATE TABLE events AS ${select}; ALTER TABLE events ADD PRIMARY KEY (id); ${setUp}`;
  const bound = (i: number): string => timeAt(String(i / PARTITIONS), share);
  const partitions = Array.from(
    { length: PARTITIONS },
    (_, i) => `CREATE TABLE events_${i} PARTITION OF events FOR VALUES FROM (${bound(i)}) TO (${bound(i + 1)});`,
  );
  return `CREATE TABLE events (id bigint, at timestamptz) PARTITION BY ${partitionBy}; ${partitions.join("")}
    INSERT INTO events ${select}; ALTER TABLE events ADD PRIMARY KEY (id, at); ${setUp}`;
}

export function policyScenarios(scaled: number): Scenario[] {
  const rows = part(scaled, 1);
  return Object.entries({ half: 0.5, tenth: 0.1 }).flatMap(([amount, share]) =>
    Object.entries(kinds(rows, share)).map(([name, kind]) => ({
      name: `${amount}-${name}`,
      title: `Expire ${100 * share}% of 1M rows ${kind.title}`,
      dataset: {
        sql: eventsOf(kind, rows, share),
        path: [],
        config: { retention: { old: { ...kind.policy, table: "events", vacuum: false } } },
        plain: kind.plain,
        bare: kind.bare,
      },
      methods: kind.bare ? ["plain", "policy", "bare"] : ["plain", "policy"],
    })),
  );
}

export const POLICY_METHODS = {
  plain: {
    title: "plain SQL",
    prepare:
      async (pool, { plain }) =>
      async () =>
        void (await pool.query(`BEGIN; ${plain}; COMMIT`)),
  },
  bare: {
    title: "bare SQL, done pg-drain's way",
    prepare:
      async (pool, { bare = [] }) =>
      async () => {
        for (const statement of bare) await pool.query(statement);
      },
  },
  policy: { title: "pg-drain, a policy", prepare: command("retention run old --yes") },
} satisfies Record<string, Method>;
