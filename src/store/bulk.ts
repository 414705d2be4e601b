import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { join, sql } from "../db/sql.ts";
import { type GivenKeys, shareKeys } from "../drain/bulk/choose.ts";
import { entryOf } from "../drain/lists/key-list.ts";
import type { KeyPart, ListedKeys } from "../drain/lists/keys.ts";
import { keyValues } from "../drain/lists/listed-rows.ts";
import { DrainError } from "../errors.ts";
import { and, desc, eq, lte } from "./drizzle.ts";
import { delayInterval, explainEnqueueError, type RequestOptions } from "./enqueue.ts";
import { type BulkRequest, drainKeys } from "./schema.ts";
import type { Store } from "./store.ts";

export function storedKeys(store: Store, id: bigint, { columns, matchedRows }: BulkRequest): ListedKeys {
  return {
    count: matchedRows,
    async partAt(position: number): Promise<KeyPart> {
      const isBefore = and(eq(drainKeys.drainId, id), lte(drainKeys.first, position));
      const [part] = await store.select().from(drainKeys).where(isBefore).orderBy(desc(drainKeys.first)).limit(1);
      if (part?.keys[position - part.first]) return { first: part.first, keys: part.keys.map(entryOf), columns };
      throw new DrainError(
        "failed",
        "keys_lost",
        `Keys of drain ${id} have been removed from pgdrain.drain_keys. Request it again.`,
      );
    },
  };
}

/** As `enqueueBulk`, for more keys than this process should hold unpacked. Gives the job's id. */
export async function requestLists(tx: Connection, given: GivenKeys, request: RequestOptions): Promise<bigint> {
  const values = join(keyValues(given), ", ");
  const key = sql`jsonb_object(${given.columns.map(({ name }) => name)}::text[], ARRAY[${values}])`;
  const keys = sql`(SELECT coalesce(jsonb_agg(${key}), '[]') FROM ${await shareKeys(tx, given)})`;
  const { table, requestedBy = null, delay } = request;
  const id = await tx
    .value(
      sql`SELECT pgdrain.enqueue_bulk(${table}::text, ${keys}, ${requestedBy}::text, ${delayInterval(delay)}::interval)`,
    )
    .catch(explainEnqueueError);
  return BigInt(id as string);
}

/** A worker runs it with its own privileges, so `enqueue_bulk` takes none: only a role that may write the record can add it. */
export async function addCondition(tx: Connection, id: bigint, where: string): Promise<void> {
  const update = sql`UPDATE pgdrain.drains SET bulk = bulk || ${JSON.stringify({ where })}::jsonb WHERE id = ${String(id)}`;
  await tx.rows(update).catch((error) => {
    if (sqlState(error) !== "42501") throw error;
    const problem = "Cannot enqueue: a worker checks --where again, and storing it takes UPDATE on pgdrain.drains.";
    throw new DrainError("refused", "missing_grant", `${problem} Use the workers' role, or --keys-from.`);
  });
}
