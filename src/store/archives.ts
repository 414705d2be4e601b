import type { Owner } from "../archive/archives.ts";
import { sql } from "./drizzle.ts";
import type { Store } from "./store.ts";

/** For work that has stopped before its first batch. An archive that is locked is getting one. */
export async function forgetEmptyArchive(store: Store, { kind, id }: Owner): Promise<void> {
  await store.execute(sql`
    DELETE FROM pgdrain.archives WHERE id = (
      SELECT id FROM pgdrain.archives WHERE ${sql.identifier(`${kind}_id`)} = ${id} AND batches = 0 FOR UPDATE SKIP LOCKED)`);
}
