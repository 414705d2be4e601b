import pg from "pg";

/** A pool on `DATABASE_URL`, or on the `PG*` variables without it. */
export function createPool(max: number, connectionString: string | undefined = process.env.DATABASE_URL): pg.Pool {
  const pool = new pg.Pool({
    connectionString,
    max,
    fallback_application_name: "pg-drain",
    connectionTimeoutMillis: 10_000,
    keepAlive: true,
    // pg reads times in no other style. PgBouncer keeps this setting apart for each of its clients.
    onConnect: (client) => client.query("SET datestyle = ISO"),
  });
  // Without both listeners a killed connection ends the process. The query that uses it reports the loss.
  pool.on("error", () => {});
  pool.on("connect", (client) => client.on("error", () => {}));
  return pool;
}
