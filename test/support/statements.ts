import type { TestDatabase } from "./database.ts";

/** A pool that notes the text of each pipelined statement in `sent`. */
export function recordingPool(db: TestDatabase) {
  const sent: string[] = [];
  const pool = db.openPool().on("connect", (client) => {
    const query = client.query.bind(client);
    client.query = (statement, ...rest) => {
      sent.push(...(statement.texts ?? []));
      return query(statement, ...rest);
    };
  });
  return { pool, sent };
}
