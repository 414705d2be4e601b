import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";
import { engineOn } from "../support/twin.ts";

test.for(["bigint GENERATED ALWAYS AS ((data ->> 'user')::bigint)", "bigint GENERATED ALWAYS AS (number + 1)"])(
  "the index that is advised for a link on a virtual column serves it: %s",
  async (column, { skip }) => {
    const db = await createDatabase("CREATE TABLE users (id bigint PRIMARY KEY)");
    const [{ version }] = await db.query("SELECT current_setting('server_version_num')::int AS version");
    skip(version < 180_000, "Virtual columns came with PostgreSQL 18.");
    await db.query(`CREATE TABLE events (data jsonb, number int, user_id ${column} VIRTUAL);
      CREATE INDEX ON events ((data ->> 'kind'))`);
    const engine = engineOn(db, { links: [{ from: "events.user_id", to: "users.id" }] });
    const findings = async () => engine.findings(await engine.freshSchema({ table: ["users"] }));

    const [advice] = await findings();
    expect(advice.code).toBe("missing_index");
    await db.query(advice.remedy.match(/CREATE INDEX.*;/)[0]);
    expect(await findings()).toEqual([]);
    const client = await db.connect();
    await client.query("SET enable_seqscan = off");
    const { rows } = await client.query("EXPLAIN SELECT FROM events WHERE user_id = 1");
    expect(JSON.stringify(rows)).toContain("Index Cond");
  },
);
