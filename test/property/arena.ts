import { onTestFailed } from "vitest";
import { createDatabase } from "../support/database.ts";
import type { World } from "./world.ts";

export type Contents = Map<string, string>;
export type Arena = Awaited<ReturnType<typeof openArena>>;

/** Schema `twin` has a real ON DELETE CASCADE wherever schema `ours` relies on `follow` or `links`. */
function script({ tables, keys, rows }: World, schema: "ours" | "twin") {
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
    const partitions = ["FOR VALUES FROM (1) TO (6)", "DEFAULT"].map(
      (bound, i) => `CREATE TABLE ${name}_${i} PARTITION OF ${name} ${bound}`,
    );
    return [
      `CREATE TABLE ${name} (id int, tenant int, at timestamptz ${columns.join("")} ${constraints.join("")})
       ${storage === "partitioned" ? `PARTITION BY RANGE (id); ${partitions.join("; ")}` : ""}`,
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
    return `ALTER TABLE ${schema}.t${key.child} ADD CONSTRAINT ${key.configured === "link" ? "link" : "key"}_${key.number}
            FOREIGN KEY (${tenant}k${key.number}) REFERENCES ${schema}.t${key.parent} (${tenant}id)
            ON DELETE ${schema === "twin" && key.cascades ? "CASCADE" : key.action} ${key.deferred ? "DEFERRABLE INITIALLY DEFERRED" : ""}`;
  });
  return [`DROP SCHEMA IF EXISTS ${schema} CASCADE`, `CREATE SCHEMA ${schema}`, ...tableScripts, ...keyScripts].join(
    ";\n",
  );
}

export function configFor({ keys }: World) {
  const columns = (table: number, name: string, withTenant: boolean) =>
    (withTenant ? ["tenant", name] : [name]).map((column) => `ours.t${table}.${column}`);
  const from = (key: World["keys"][number]) => columns(key.child, `k${key.number}`, key.withTenant);
  return {
    follow: keys.filter((key) => key.configured === "follow").map(from),
    links: keys
      .filter((key) => key.configured === "link")
      .map((key) => ({ from: from(key), to: columns(key.parent, "id", key.withTenant) })),
  };
}

/** One database in which world after world is built twice. */
export async function openArena() {
  const database = await createDatabase();

  let latest: World | undefined;
  onTestFailed(() => console.log(latest && `${script(latest, "ours")};\n-- ${JSON.stringify(configFor(latest))}`));

  async function build(world: World) {
    latest = world;
    await database.query(`${script(world, "ours")};\n${script(world, "twin")}`);
    // Triggers fire in the text order of their oids, which is not the order of creation where those gain a digit.
    const [{ lengths }] = await database.query("SELECT count(DISTINCT length(tgname))::int AS lengths FROM pg_trigger");
    if (lengths > 1) await build(world);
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

  return { pool: database.pool, build, contents, onTwin };
}

export function changedRows(before: Contents, after: Contents) {
  return [...before].filter(([name, values]) => after.get(name) !== values).length;
}

export function deletedByTable(before: Contents, after: Contents) {
  const gone = Map.groupBy(
    [...before.keys()].filter((name) => !after.has(name)),
    (name) => `ours.${name.split(" ")[0]}`,
  );
  return Object.fromEntries([...gone].map(([table, names]) => [table, names.length]));
}
