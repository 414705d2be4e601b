import pg from "pg";
import { expect, test } from "vitest";
import { destroy } from "../../src/db/deadline.ts";

test("giving up on a client that never connected does not end the process", async () => {
  const client = new pg.Client();
  const { stream } = client.connection;
  const closed = new Promise((resolve) => stream.on("close", resolve));
  destroy(client, new Error("silent"));
  await closed;
  expect(stream.listenerCount("error")).toBeGreaterThan(0);
});
