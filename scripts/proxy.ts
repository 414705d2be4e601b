import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** One client's connection through the proxy. */
export interface Link {
  /** While set, nothing passes, and the client does not learn that the server has hung up. */
  isSilent: boolean;
  cut(): void;
}

export interface ProxyOptions {
  /** Makes each round trip last this much longer. */
  readonly delayMs?: number;
  onConnect?(link: Link): void;
  /** Holds each round trip back until it has ended. */
  beforeRoundTrip?(): Promise<unknown>;
  afterRequest?(chunk: Buffer, link: Link): void;
  /** It may change the chunk, or cut the link, which loses the chunk. */
  beforeAnswer?(chunk: Buffer, link: Link): void;
}

export interface LoopbackProxy {
  /** The server's URL, by way of the proxy. */
  readonly url: string;
  /** How many have begun so far. Statements that are sent without waiting for an answer count as one. */
  roundTrips(): number;
  /** Also cuts the open connections. */
  close(): Promise<void>;
}

/** Stands on loopback before the server at `serverUrl`. */
export async function startProxy(serverUrl: string, options: ProxyOptions = {}): Promise<LoopbackProxy> {
  const { delayMs = 0, onConnect, beforeRoundTrip, afterRequest, beforeAnswer } = options;
  const { hostname, port } = new URL(serverUrl);
  const sockets = new Set<Socket>();
  let roundTrips = 0;
  // Timers count whole milliseconds, so all of the delay falls on the way there. Those of one length keep their order.
  const later = (send: () => void): unknown => (delayMs > 0 ? setTimeout(send, delayMs) : send());

  async function forward(client: Socket): Promise<void> {
    const server = connect({ host: hostname, port: Number(port || 5432), noDelay: true });
    const link: Link = { isSilent: false, cut: () => void [client, server].map((socket) => socket.destroy()) };
    for (const socket of [client, server]) {
      sockets.add(socket);
      // An error closes its socket, which is how the other side learns of it.
      socket.on("error", () => {}).on("close", () => sockets.delete(socket));
    }
    onConnect?.(link);

    let isAnswered = true;
    server.on("data", (chunk: Buffer) => {
      if (link.isSilent) return;
      isAnswered = true;
      beforeAnswer?.(chunk, link);
      client.write(chunk);
    });
    server.on("close", () => link.isSilent || client.end());
    try {
      for await (const chunk of client) {
        if (link.isSilent) continue;
        if (isAnswered) {
          roundTrips++;
          await beforeRoundTrip?.();
        }
        isAnswered = false;
        later(() => server.write(chunk));
        afterRequest?.(chunk, link);
      }
    } finally {
      later(() => server.end());
    }
  }

  // A connection that is cut ends the loop with an error, which its client sees for itself.
  const proxy = createServer({ noDelay: true }, (client) => void forward(client).catch(() => {}));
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
