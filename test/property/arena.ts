import { expect, onTestFailed } from "vitest";
import { createDatabase } from "../support/database.ts";
import { expectNoOrphans } from "../support/orphans.ts";
import { acceptedTriggers, listenForReports, TRIGGER_FUNCTIONS, triggerScripts } from "./triggers.ts";
import type { Row, World } from "./world.ts";

export type Contents = Map<string, string>;
export type Arena = Awaited<ReturnType<typeof openArena>>;

const range = (from: number, to: number) => `FOR VALUES FROM (${from}) TO (${to})`;

/** Each partition as its parent's suffix, its own and its bounds. */
const PARTITIONS: Record<string, [string, string, string][]> = {
  partitioned: [
    ["", "_0", range(1, 6)],
    ["", "_1", "DEFAULT"],
  ],
  "many partitions": [
    ...[1, 3, 5, 7, 9, 11, 13].map((id): [string, string, string] => ["", `_${id}`, range(id, id + 2)]),
    ["", "_rest", "DEFAULT"],
  ],
  subpartitioned: [
    ["", "_0", range(1, 3)],
    ["", "_1", "DEFAULT PARTITION BY HASH (id)"],
    ...[0, 1, 2].map((i): [string, string, string] => ["_1", `_1_${i}`, `FOR VALUES WITH (MODULUS 3, REMAINDER ${i})`]),
  ],
};

/** Dropped tables leave dead rows in the catalog, which would slow a long run down. */
const BUILDS_BETWEEN_VACUUMS = 100;

/** Schema `twin` has a real ON DELETE CASCADE wherever schema `ours` relies on `follow` or `links`. */
function script(world: World, schema: "ours" | "twin") {
  const { tables, keys, rows } = world;
  const tableScripts = tables.flatMap(({ storage, needsReference }, number) => {
    const name = `${schema}.t${number}`;
    const own = keys.filter((key) => key.child === number);
    const columns = own.map((key) => {
      const isAlwaysSet = rows[number].every((row) => row.targets.has(key.number));
      return `, k${key.number} int ${key.notNull && isAlwaysSet ? "NOT NULL" : ""} DEFAULT ${1 + (key.number % 2)}`;
    });
    const isReferenced = number === 0 || keys.some((key) => key.parent === number);
    const values = rows[number].map((row) => {
      const time = row.isOld ? `'2001-01-0${1 + (row.id % 5)}'` : "'2999-01-01'";
      return `(${[row.id, row.tenant, time, ...own.map((key) => row.targets.get(key.number)?.id ?? "NULL")]})`;
    });
    const constraints = [
      (storage !== "keyless" || isReferenced) && (storage === "keyless" ? "UNIQUE (id)" : "PRIMARY KEY (id)"),
      keys.some((key) => key.parent === number && key.withTenant) && "UNIQUE (tenant, id)",
      needsReference &&
        rows[number].every((row) => row.targets.size > 0) &&
        `CHECK (num_nonnulls(${own.map((key) => `k${key.number}`)}) > 0)`,
    ].flatMap((constraint) => (constraint ? [`, ${constraint}`] : []));
    const partitions = PARTITIONS[storage]?.map(
      ([parent, own, bounds]) => `CREATE TABLE ${name}${own} PARTITION OF ${name}${parent} ${bounds}`,
    );
    return [
      `CREATE TABLE ${name} (id int, tenant int, at timestamptz ${columns.join("")} ${constraints.join("")})
       ${partitions ? `PARTITION BY RANGE (id); ${partitions.join("; ")}` : ""}`,
      `INSERT INTO ${name} VALUES ${values}`,
      ...(schema === "ours"
        ? own.filter((key) => key.indexed).map((key) => `CREATE INDEX ON ${name} (k${key.number})`)
        : []),
    ];
  });
  // A link counts as the first key to act, and the server acts on keys in the order of their creation.
  const links = schema === "twin" ? keys.filter((key) => key.configured === "link") : [];
  const keyScripts = [...links, ...keys.filter((key) => key.configured !== "link")].map((key) => {
    const tenant = key.withTenant ? "tenant, " : "";
    const action = schema === "twin" && key.cascades ? "CASCADE" : key.action;
    const isByHand = schema === "twin" && key.detach;
    return `ALTER TABLE ${schema}.t${key.child} ADD CONSTRAINT ${key.configured === "link" ? "link" : "key"}_${key.number}
            FOREIGN KEY (${tenant}k${key.number}) REFERENCES ${schema}.t${key.parent} (${tenant}id)
            ON DELETE ${isByHand ? "NO ACTION" : action} ${key.deferred || isByHand ? "DEFERRABLE INITIALLY DEFERRED" : ""}`;
  });
  return [
    `DROP SCHEMA IF EXISTS ${schema} CASCADE`,
    `CREATE SCHEMA ${schema}`,
    ...tableScripts,
    ...keyScripts,
    ...triggerScripts(world, schema),
  ].join(";\n");
}

export function configFor(world: World) {
  const { keys } = world;
  const columns = (table: number, name: string, withTenant: boolean) =>
    (withTenant ? ["tenant", name] : [name]).map((column) => `ours.t${table}.${column}`);
  const from = (key: World["keys"][number]) => columns(key.child, `k${key.number}`, key.withTenant);
  return {
    allowTriggers: acceptedTriggers(world),
    follow: keys.filter((key) => key.configured === "follow").map(from),
    detach: keys
      .filter((key) => key.detach)
      .map((key) => (key.detach === "to null" ? from(key) : { from: from(key), value: "2" })),
    links: keys
      .filter((key) => key.configured === "link")
      .map((key) => ({ from: from(key), to: columns(key.parent, "id", key.withTenant) })),
  };
}

/** What `detach` stands for in the twin: an UPDATE of each row that stays and points at one that goes. */
export function detachByHand({ keys, rows, roots, doomedBy }: World) {
  const doomed = doomedBy(roots);
  return keys
    .filter((key) => key.detach)
    .map((key) => {
      const staying = rows[key.child].filter(
        (row) => !doomed.has(row) && doomed.has(row.targets.get(key.number) as Row),
      );
      return `UPDATE twin.t${key.child} SET k${key.number} = ${key.detach === "to null" ? "NULL" : 2}
              WHERE id = ANY ('{${staying.map(({ id }) => id)}}');`;
    })
    .join("");
}

/** One database in which world after world is built twice. */
export async function openArena() {
  const database = await createDatabase(TRIGGER_FUNCTIONS);
  const takeReports = await listenForReports(await database.connect());
  let builds = 0;

  let latest: World | undefined;
  onTestFailed(() => console.log(latest && `${script(latest, "ours")};\n-- ${JSON.stringify(configFor(latest))}`));

  async function build(world: World, schemas: ("ours" | "twin")[] = ["ours", "twin"]) {
    latest = world;
    if (++builds % BUILDS_BETWEEN_VACUUMS === 0) await database.query("VACUUM");
    await database.query(schemas.map((schema) => script(world, schema)).join(";\n"));
    // Triggers fire in the text order of their oids, which is not the order of creation where those gain a digit.
    const [{ lengths }] = await database.query(
      `SELECT count(DISTINCT length(tgname))::int AS lengths FROM pg_trigger JOIN pg_constraint c ON c.oid = tgconstraint
       WHERE tgisinternal AND connamespace::regnamespace::text = ANY ($1)`,
      [schemas],
    );
    if (lengths > 1) await build(world, schemas);
  }

  /** Each row's values, by table and id. */
  async function contents(
    world: World,
    schema: string,
    client: Pick<typeof database.pool, "query"> = database.pool,
  ): Promise<Contents> {
    const selects = world.tables.map(
      (_, number) => `SELECT 't${number} ' || id AS name, t::text AS values FROM ${schema}.t${number} t`,
    );
    const { rows } = await client.query(`${selects.join(" UNION ALL ")} ORDER BY 1`);
    return new Map(rows.map(({ name, values }) => [name, values]));
  }

  /** Gives the server's objection, if it has one. */
  function onTwin(statement: string) {
    return database.query(statement).then(
      () => undefined,
      (error: Error) => error,
    );
  }

  /** What holds after any work: no orphan, and one report from its table's trigger for each row that has gone. */
  async function expectSound(world: World, gone: string[]) {
    await expectNoOrphans(database, "ours");
    const reported = gone.filter((name) => world.tables[Number.parseInt(name.slice(1), 10)].reporter);
    expect(await takeReports(), "the rows that triggers saw go").toEqual(reported.sort());
  }

  return { database, pool: database.pool, build, expectSound, contents, onTwin };
}

export function changedRows(before: Contents, after: Contents) {
  return [...before].filter(([name, values]) => after.get(name) !== values).length;
}

export function goneRows(before: Map<string, unknown>, after: Map<string, unknown>) {
  return [...before.keys()].filter((name) => !after.has(name));
}

export function deletedByTable(before: Map<string, unknown>, after: Map<string, unknown>) {
  const gone = Map.groupBy(goneRows(before, after), (name) => `ours.${name.split(" ")[0]}`);
  return Object.fromEntries([...gone].map(([table, names]) => [table, names.length]));
}
