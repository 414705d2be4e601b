import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import type pg from "pg";
import type { TestDatabase } from "./database.ts";
import { afterTest } from "./overlap.ts";

const BACKEND_KEY_DATA = Buffer.from("K\0\0\0\x0c");

/** A relay to the test's database, whose connections can go silent: they stay open, and nothing passes. */
export async function startRelay(db: TestDatabase, { url = db.url, hidesPids = false } = {}) {
  const target = new URL(url);
  const sockets = new Set<Socket>();
  const silent = new WeakSet<Socket>();
  const state = { connections: 0, isAway: false, silenceAfter: undefined as string | undefined };
  /** New connections still work, as after a failover. */
  const silence = () => {
    for (const socket of sockets) silent.add(socket);
  };

  const server = createServer((client) => {
    const upstream = connect(Number(target.port || 5432), target.hostname);
    state.connections++;
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      sockets.add(from.setNoDelay());
      if (state.isAway) silent.add(from);
      from.on("error", () => {}).on("close", () => (from === upstream && silent.has(from)) || to.end());
      from.on("data", (data: Buffer) => {
        if (silent.has(from)) return;
        // A pooler gives its clients pids of its own making.
        const keyAt = hidesPids && from === upstream ? data.indexOf(BACKEND_KEY_DATA) : -1;
        if (keyAt >= 0) data.writeInt32BE(2 ** 30 + state.connections, keyAt + BACKEND_KEY_DATA.length);
        to.write(data);
        if (from !== client || !state.silenceAfter || !data.includes(state.silenceAfter)) return;
        state.silenceAfter = undefined;
        silence();
      });
    }
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  afterTest(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });

  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const connectionString = Object.assign(new URL(url), { host }).href;
  const openPool = (settings: pg.PoolConfig = {}) => db.openPool({ connectionString, ...settings });
  return Object.assign(state, { url: connectionString, openPool, silence });
}
