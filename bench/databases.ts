import { randomBytes } from "node:crypto";
import pg from "pg";
import type { Dataset } from "./datasets.ts";
import type { SlowDisk } from "./slow-disk.ts";

/** By table: how many rows it has, and a checksum of them that does not depend on their order. */
export type Contents = Record<string, { readonly rows: number; readonly checksum: string }>;

export async function connect(url: string): Promise<pg.Client> {
  // A forced DROP DATABASE ends its sessions. A query on one still rejects.
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  return client;
}

export async function contentsOf(client: pg.Client): Promise<Contents> {
  const { rows: statements } = await client.query(`
    SELECT format('SELECT %L AS name, count(*)::int AS rows, coalesce(sum(hash_record(t)), 0) AS checksum FROM %I t',
                  'public.' || tablename, tablename) AS text
    FROM pg_tables WHERE schemaname = 'public'`);
  const results = await client.query(statements.map(({ text }) => text).join(";"));
  return Object.fromEntries([results].flat().map(({ rows: [{ name, ...summary }] }) => [name, summary]));
}

/** The templates on one server, from which every run gets a fresh copy of its data. */
export class Databases {
  /** The server's, if it has been started on one. */
  readonly disk: SlowDisk | undefined;
  readonly #url: string;
  /** By the dataset's SQL. */
  readonly #templates = new Map<string, Promise<string>>();

  constructor(url: string, disk?: SlowDisk) {
    this.disk = disk;
    this.#url = url;
  }

  /** Gives `work` the URL of a copy, which is dropped afterwards. */
  async withCopy<Result>(dataset: Dataset, work: (url: string) => Promise<Result>): Promise<Result> {
    const template = await this.#template(dataset);
    const [{ major }] = await this.#run(
      this.#url,
      "SELECT current_setting('server_version_num')::int / 10000 AS major",
    );
    const name = uniqueName();
    // Copying files, which is all that 14 can do, starts each run just after a checkpoint.
    await this.#run(
      this.#url,
      `CREATE DATABASE ${name} TEMPLATE ${template} ${major > 14 ? "STRATEGY file_copy" : ""}`,
    );
    try {
      return await work(this.#urlOf(name));
    } finally {
      await this.#run(this.#url, `DROP DATABASE ${name} WITH (FORCE)`);
    }
  }

  async contentsOf(dataset: Dataset): Promise<Contents> {
    const client = await connect(this.#urlOf(await this.#template(dataset)));
    return contentsOf(client).finally(() => client.end());
  }

  /** Frees the disk for the next data. */
  async keepOnly(...datasets: Dataset[]): Promise<void> {
    for (const [sql, name] of this.#templates) {
      if (datasets.some((dataset) => dataset.sql === sql)) continue;
      await this.#run(this.#url, `DROP DATABASE ${await name}`);
      this.#templates.delete(sql);
    }
  }

  #template({ sql }: Dataset): Promise<string> {
    const template = this.#templates.get(sql) ?? this.#seed(sql);
    this.#templates.set(sql, template);
    return template;
  }

  async #seed(sql: string): Promise<string> {
    const name = uniqueName();
    await this.#run(this.#url, `CREATE DATABASE ${name} TEMPLATE template0`);
    const prepare = "SET maintenance_work_mem = '1GB'; SET work_mem = '256MB'; CREATE EXTENSION pg_prewarm";
    await this.#run(this.#urlOf(name), prepare, sql, "VACUUM (FREEZE, ANALYZE)");
    return name;
  }

  #urlOf(database: string): string {
    return Object.assign(new URL(this.#url), { pathname: `/${database}` }).href;
  }

  /** Gives the rows of the last statement. */
  async #run(url: string, ...statements: string[]): Promise<pg.QueryResult["rows"]> {
    const client = await connect(url);
    try {
      let rows: pg.QueryResult["rows"] = [];
      for (const statement of statements) ({ rows } = await client.query(statement));
      return rows;
    } finally {
      await client.end();
    }
  }
}

function uniqueName(): string {
  return `bench_${randomBytes(8).toString("hex")}`;
}
