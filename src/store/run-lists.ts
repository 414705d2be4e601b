import type { KeyList } from "../retention/lists/key-list.ts";
import type { Lists } from "../retention/types.ts";
import { getTableColumns, sql } from "./drizzle.ts";
import { runs } from "./schema.ts";
import type { Store } from "./store.ts";

// A run keeps its lists of keys in its `state` until it ends. They travel in pieces, since they can be large.

/** A run's columns without its lists. */
export const RUN_COLUMNS = { ...getTableColumns(runs), state: sql<null>`NULL` };

/** An entry without a list says that its setting has one, if an empty one. */
type Entry = { readonly setting: string; readonly list?: KeyList };

const PIECE_CHARACTERS = 2_000_000;

export async function loadLists(store: Store, runId: bigint): Promise<Lists> {
  const { rows } = await store.execute<{ entry: Entry }>(
    sql`SELECT jsonb_array_elements(state -> 'lists') AS entry FROM pgdrain.runs WHERE id = ${runId}`,
  );
  const bySetting = Map.groupBy(rows, ({ entry }) => entry.setting);
  return new Map([...bySetting].map(([setting, all]) => [setting, all.flatMap(({ entry }) => entry.list ?? [])]));
}

/** For a run that has no tasks. The pieces are collected among these, so that the server joins them and not we. */
export async function saveLists(tx: Store, runId: bigint, lists: Lists): Promise<void> {
  const entries = [...lists].flatMap(([setting, all]) => [{ setting }, ...all.map((list) => ({ setting, list }))]);
  await insertTasks(tx, runId, entries);
  await tx.execute(sql`
    WITH pieces AS (DELETE FROM pgdrain.tasks WHERE run_id = ${runId} RETURNING id, task)
    UPDATE pgdrain.runs SET state = (SELECT jsonb_build_object('lists', jsonb_agg(task ORDER BY id)) FROM pieces)
    WHERE id = ${runId}`);
}

export async function insertTasks(tx: Store, runId: bigint, tasks: readonly object[]): Promise<void> {
  let piece = "";
  for (const [i, task] of tasks.entries()) {
    piece += `${piece && ","}${JSON.stringify(task)}`;
    if (piece.length < PIECE_CHARACTERS && i < tasks.length - 1) continue;
    await tx.execute(
      sql`INSERT INTO pgdrain.tasks (run_id, task) SELECT ${runId}::bigint, jsonb_array_elements(${`[${piece}]`}::jsonb)`,
    );
    piece = "";
  }
}
