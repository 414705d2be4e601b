import * as fc from "fast-check";
import type { TestDatabase } from "../support/database.ts";
import { referencesOf, type Snapshot, type Values } from "./snapshot.ts";
import type { ValueOf, World } from "./world.ts";

const pick = fc.noBias(fc.nat({ max: 9_999 }));

export const writeShape = fc.record({
  kind: fc.constantFrom(
    "update",
    "insert",
    "insert",
    "move in",
    "move in",
    "move out",
    "move out",
    "move out",
    "revive",
  ),
  /** Before any round trip of the drain, in or between its batches, or when a batch has done all but commit. */
  moment: fc.constantFrom("round trip", "commit"),
  /** The round trips to let pass since the write before. */
  after: fc.noBias(fc.nat({ max: 20 })),
  key: pick,
  row: pick,
  target: pick,
});
export type Write = ValueOf<typeof writeShape>;

type Key = World["keys"][number];

const FOREIGN_KEY_VIOLATION = "23503";

/**
 * One statement that returns the names of the rows that it inserts, or nothing where the world has no rows for it.
 * Of the doomed rows it aims at those in `focus`.
 */
export function statementFor(write: Write, world: World, snapshot: Snapshot, doomed: Set<string>, focus = doomed) {
  const choose = <Item>(items: Item[], draw: number): Item | undefined => items[draw % items.length];
  const aimed = [...snapshot].filter(([name]) => doomed.has(name) && focus.has(name)).map(([, row]) => row);
  const spared = [...snapshot].filter(([name]) => !doomed.has(name)).map(([, row]) => row);
  const move = (row: Values, key: Key, target?: Values) =>
    `UPDATE ours.t${row.table} SET k${key.number} = ${target?.id ?? "NULL"} WHERE id = ${row.id}`;
  const fits = (key: Key, row: Values, target: Values) =>
    row.table === key.child && target.table === key.parent && (!key.withTenant || row.tenant === target.tenant);

  if (write.kind === "update")
    return `UPDATE ours.t${write.key % world.tables.length} SET at = at + '1 s' WHERE id % 3 = ${write.row % 3}`;
  if (write.kind === "revive") {
    const row = choose(
      aimed.filter(({ table }) => table === 0),
      write.row,
    );
    return row && `UPDATE ours.t0 SET at = '2999-01-01' WHERE id = ${row.id}`;
  }
  if (write.kind === "move out") {
    const ties = aimed.flatMap((row) =>
      referencesOf(world, row).flatMap(({ key, target }) => (doomed.has(target) ? [{ row, key }] : [])),
    );
    const tie = choose(ties, write.row);
    return (
      tie &&
      move(
        tie.row,
        tie.key,
        choose(
          spared.filter((target) => fits(tie.key, tie.row, target)),
          write.target,
        ),
      )
    );
  }

  // Nothing stops a late write to a link, and the docs say that such a row may stay.
  const key = choose(
    world.keys.filter(({ configured }) => configured !== "link"),
    write.key,
  );
  const target = choose(
    aimed.filter(({ table }) => table === key?.parent),
    write.target,
  );
  if (!key || !target) return undefined;
  if (write.kind === "move in") {
    const row = choose(
      spared.filter((each) => fits(key, each, target)),
      write.row,
    );
    return row && move(row, key, target);
  }
  const values = world.keys.filter(({ child }) => child === key.child).map((own) => (own === key ? target.id : "NULL"));
  return `INSERT INTO ours.t${key.child} VALUES (nextval('public.ids'), ${target.tenant}, '2999-01-01', ${values})
          RETURNING 't${key.child} ' || id AS name`;
}

/** The application: a second connection, with one statement at most under way. */
export async function openWriter(database: TestDatabase) {
  const client = await database.connect();
  await client.query("CREATE SEQUENCE ids START 100");
  const { pid } = (await client.query("SELECT pg_backend_pid() AS pid")).rows[0];
  let running: Promise<unknown> | undefined;
  const record = { inserted: [] as string[], errors: [] as string[], written: 0, blocked: 0 };

  /** Waits until the statement has ended or is waiting for a lock, and says whether it has ended. */
  async function settle() {
    while (running) {
      const [{ waits }] = await database.query(`SELECT pg_blocking_pids(${pid}) <> '{}' AS waits`);
      if (waits) return false;
    }
    return true;
  }

  async function start(statement: string) {
    running = client
      .query(statement)
      .then(({ rows, rowCount }) => {
        record.inserted.push(...rows.map(({ name }) => name));
        record.written += rowCount ?? 0;
      })
      // It may point at a row that has just gone. Any other error, such as a deadlock, is the drain's doing.
      .catch((error) => error.code === FOREIGN_KEY_VIOLATION || record.errors.push(`${statement}: ${error.message}`))
      .finally(() => {
        running = undefined;
      });
    if (!(await settle())) record.blocked++;
  }

  /** Waits for the last statement, and gives what has happened since the last call. */
  async function finish() {
    await running;
    const result = { ...record };
    Object.assign(record, { inserted: [], errors: [], written: 0, blocked: 0 });
    return result;
  }

  return { settle, start, finish };
}
