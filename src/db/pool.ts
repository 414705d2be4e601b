import pg, { type ClientConfig, type PoolClient, type PoolConfig } from "pg";
import { withTimeout } from "../timers.ts";
import { connectionError, sqlState } from "./errors.ts";
import { clientAsking, type FindPassword } from "./password.ts";
import { secureConfig } from "./security.ts";
import { sessionCheck } from "./session-attrs.ts";
import { useIsoDates } from "./settings.ts";
import { urlParameters } from "./url.ts";
import { heedUrlSchema, searchFirst } from "./url-schema.ts";

const CONNECT_MS = 10_000;

type Connected = (error: Error | undefined, client: PoolClient | undefined, done: PoolClient["release"]) => void;

/** For `sslmode=prefer` and `allow`, under which psql tries the other way too and pg does not. */
class EitherWayPool extends pg.Pool {
  readonly #ways: ClientConfig["ssl"][];

  constructor(config: PoolConfig, otherSsl: ClientConfig["ssl"]) {
    super(config);
    this.#ways = [config.ssl, otherSsl];
  }

  override connect(): Promise<PoolClient>;
  override connect(callback: Connected): void;
  override connect(callback?: Connected): Promise<PoolClient> | undefined {
    const connecting = this.#connectEitherWay();
    if (!callback) return connecting;
    connecting.then(
      (client) => callback(undefined, client, client.release),
      (error) => callback(error, undefined, () => {}),
    );
    return undefined;
  }

  /** The way that worked stays, until the server turns it down. */
  async #connectEitherWay(): Promise<PoolClient> {
    const tried = this.options.ssl;
    try {
      return await super.connect();
    } catch (error) {
      // 28000 is a refusal by pg_hba.conf.
      if (sqlState(error) !== "28000" && !/\b(SSL|TLS)\b/.test(String(error))) throw error;
      this.options.ssl = this.#ways.find((way) => way !== tried);
      // What the server said tells more than that it has no TLS.
      return super.connect().catch((next) => Promise.reject(sqlState(error) && !sqlState(next) ? error : next));
    }
  }
}

/** A pool on `DATABASE_URL`, or on the `PG*` variables without it. */
export function createPool(
  max: number,
  url: string | undefined = process.env.DATABASE_URL,
  findPassword?: FindPassword,
): pg.Pool {
  const { config, otherSsl } = secureConfig(url);
  const parameters = urlParameters(url);
  const schema = parameters.get("schema");
  const checkSession = sessionCheck(parameters);
  const setUp = async (client: pg.ClientBase): Promise<void> => {
    await checkSession(client);
    await useIsoDates(client);
    if (schema) await searchFirst(client, schema);
  };
  const isSilent = (): Error => connectionError("a new connection is silent");
  const settings: PoolConfig = {
    ...config,
    max,
    Client: findPassword && clientAsking(findPassword),
    fallback_application_name: "pg-drain",
    connectionTimeoutMillis: CONNECT_MS,
    keepAlive: true,
    // No other deadline covers this, and the pool could never end with a connection that fell silent here.
    onConnect: (client) => withTimeout(() => setUp(client), CONNECT_MS, isSilent),
  };
  const pool = otherSsl === undefined ? new pg.Pool(settings) : new EitherWayPool(settings, otherSsl);
  heedUrlSchema(pool);
  // Without both listeners a killed connection ends the process. The query that uses it reports the loss.
  pool.on("error", () => {});
  pool.on("connect", (client) => client.on("error", () => {}));
  return pool;
}
