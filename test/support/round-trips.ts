import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import type { TestDatabase } from "./database.ts";
import { afterTest } from "./overlap.ts";

/**
 * A pool that reaches the database through a loopback proxy, which counts round trips. Queries that are sent without
 * waiting for an answer count as one. Each round trip is held back until `before` has ended.
 */
export async function openRelay(db: Pick<TestDatabase, "url" | "openPool">) {
  const target = new URL(db.url);
  const sockets = new Set<Socket>();
  const failures: unknown[] = [];

  async function forward(client: Socket) {
    const server = connect({ host: target.hostname, port: Number(target.port || 5432), noDelay: true });
    const hangUp = () => [client, server].map((socket) => socket.destroy());
    for (const socket of [client, server]) sockets.add(socket.on("error", hangUp).on("close", hangUp));
    let isAnswered = true;
    server.on("data", (chunk) => {
      isAnswered = true;
      client.write(chunk);
    });
    for await (const chunk of client) {
      if (isAnswered) {
        relay.roundTrips++;
        await Promise.resolve()
          .then(relay.before)
          .catch((error) => failures.push(error));
      }
      isAnswered = false;
      server.write(chunk);
    }
  }

  // A connection that is cut ends the loop with an error, which its client sees for itself.
  const proxy = createServer({ noDelay: true }, (client) => void forward(client).catch(() => {}));
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  afterTest(() => {
    proxy.close();
    for (const socket of sockets) socket.destroy();
    if (failures.length > 0) throw failures[0];
  });

  const port = String((proxy.address() as AddressInfo).port);
  const connectionString = Object.assign(new URL(db.url), { hostname: "127.0.0.1", port }).href;
  const relay = { pool: db.openPool({ connectionString }), roundTrips: 0, before: (): unknown => undefined };
  return relay;
}
