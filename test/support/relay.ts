import type pg from "pg";
import { type Link, startProxy } from "../../scripts/proxy.ts";
import type { TestDatabase } from "./database.ts";
import { afterTest } from "./overlap.ts";

const BACKEND_KEY_DATA = Buffer.from("K\0\0\0\x0c");

/** A proxy before the test's database, which counts round trips, and can hold them back or play a faulty network. */
export async function openRelay(db: Pick<TestDatabase, "url" | "openPool">, { url = db.url, hidesPids = false } = {}) {
  const links: Link[] = [];
  const failures: unknown[] = [];

  const proxy = await startProxy(url, {
    onConnect(link) {
      links.push(link);
      link.isSilent = relay.isAway;
    },
    beforeRoundTrip: () =>
      Promise.resolve()
        .then(relay.before)
        .catch((error) => failures.push(error)),
    afterRequest(chunk) {
      if (!relay.silenceAfter || !chunk.includes(relay.silenceAfter)) return;
      relay.silenceAfter = undefined;
      relay.silence();
    },
    beforeAnswer(chunk, link) {
      // A pooler gives its clients pids of its own making.
      const keyAt = hidesPids ? chunk.indexOf(BACKEND_KEY_DATA) : -1;
      if (keyAt >= 0) chunk.writeInt32BE(2 ** 30 + links.indexOf(link), keyAt + BACKEND_KEY_DATA.length);
      if (!relay.cutAtAnswer || !chunk.includes(relay.cutAtAnswer)) return;
      relay.cutAtAnswer = undefined;
      link.cut();
    },
  });
  afterTest(async () => {
    await proxy.close();
    if (failures.length > 0) throw failures[0];
  });

  const openPool = (settings: pg.PoolConfig = {}) => db.openPool({ connectionString: proxy.url, ...settings });
  const relay = {
    url: proxy.url,
    pool: openPool(),
    openPool,
    get roundTrips() {
      return proxy.roundTrips();
    },
    get connections() {
      return links.length;
    },
    /** Each round trip is held back until this has ended. */
    before: (): unknown => undefined,
    /** The open connections stay open, and nothing passes. New ones still work, as after a failover. */
    silence() {
      for (const link of links) link.isSilent = true;
    },
    /** While set, new connections are silent too. */
    isAway: false,
    /** The next request with this text is the last to pass before `silence`, and unsets it. */
    silenceAfter: undefined as string | undefined,
    /** The next answer with this text is lost with its connection, and unsets it. */
    cutAtAnswer: undefined as string | undefined,
  };
  return relay;
}
