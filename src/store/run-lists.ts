import { type KeyList, packed } from "../drain/lists/key-list.ts";
import type { Lists } from "../retention/types.ts";
import { sql } from "./drizzle.ts";
import { inTransaction, type Store } from "./store.ts";

// A run keeps its lists of keys in its `state` until it ends. They travel in pieces, since they can be large.

/** A setting's first entry has no list, so that it is on record even if no row matched. */
type Entry = { readonly setting: string; readonly list?: KeyList };

const PIECE_CHARACTERS = 1_000_000;

export function loadLists(store: Store, runId: bigint): Promise<Lists> {
  return inTransaction(store, async (tx) => {
    await tx.execute(sql`
      DECLARE entries NO SCROLL CURSOR FOR
      SELECT jsonb_array_elements(state -> 'lists') AS entry FROM pgdrain.runs WHERE id = ${runId}`);
    const lists = new Map<string, KeyList[]>();
    for (;;) {
      const { rows } = await tx.execute<{ entry: Entry }>(sql`FETCH 4 FROM entries`);
      if (rows.length === 0) return lists;
      for (const { entry } of rows.splice(0)) {
        if (entry.list) lists.get(entry.setting)?.push(packed(entry.list));
        else lists.set(entry.setting, []);
      }
    }
  });
}

/** For a run that has no tasks. The pieces are collected among these, so that the server joins them and not we. */
export async function saveLists(tx: Store, runId: bigint, lists: Lists): Promise<void> {
  const entries = [...lists].flatMap(([setting, all]) => [{ setting }, ...all.map((list) => ({ setting, list }))]);
  await insertTasks(tx, runId, entries);
  await tx.execute(sql`
    WITH pieces AS (DELETE FROM pgdrain.tasks WHERE run_id = ${runId} RETURNING id, task)
    UPDATE pgdrain.runs SET state = (SELECT jsonb_build_object('lists', coalesce(jsonb_agg(task ORDER BY id), '[]')) FROM pieces)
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
