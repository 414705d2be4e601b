import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

export interface DelayProxy {
  /** The server's URL, by way of the proxy. */
  readonly url: string;
  /** How often the server has answered a client so far. Statements that are pipelined count once. */
  roundTrips(): number;
  /** Also cuts the open connections. */
  close(): Promise<void>;
}

/** Stands on loopback before the server at `serverUrl`, and makes each round trip last `delayMs` longer. */
export async function startDelayProxy(serverUrl: string, delayMs: number): Promise<DelayProxy> {
  const { hostname, port } = new URL(serverUrl);
  const sockets = new Set<Socket>();
  let roundTrips = 0;
  // Timers count whole milliseconds, so all of the delay falls on the way there. Those of one length keep their order.
  const later = (send: () => void): unknown => (delayMs > 0 ? setTimeout(send, delayMs) : send());

  const proxy = createServer({ noDelay: true }, (client) => {
    const server = connect({ host: hostname, port: Number(port || 5432), noDelay: true });
    let isAsking = false;
    client.on("data", (chunk) => {
      isAsking = true;
      later(() => server.write(chunk));
    });
    server.on("data", (chunk) => {
      if (isAsking) roundTrips++;
      isAsking = false;
      client.write(chunk);
    });
    client.on("close", () => later(() => server.end()));
    server.on("close", () => client.end());
    for (const socket of [client, server]) {
      sockets.add(socket);
      // An error closes its socket, which is how the other side learns of it.
      socket.on("error", () => {}).on("close", () => sockets.delete(socket));
    }
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");

  return {
    url: Object.assign(new URL(serverUrl), { host: `127.0.0.1:${(proxy.address() as AddressInfo).port}` }).href,
    roundTrips: () => roundTrips,
    async close() {
      for (const socket of sockets) socket.destroy();
      await once(proxy.close(), "close");
    },
  };
}
