import type { Connection } from "../../db/connection.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import { storedAt, storedRows } from "../../rows/shape.ts";
import type { Archive, Owner, Restored } from "../archives.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { hasMark } from "../rows/marks.ts";

/** The hooks that have returned for the work's rows, as its record has them. */
export async function hooksThatRan(tx: Connection, owners: readonly Owner[]): Promise<Finding[]> {
  const records = owners.map(({ kind, id }) => sql`SELECT hook_rows FROM pgdrain.${raw(`${kind}s`)} WHERE id = ${id}`);
  const hooks = await tx.rows(sql`
    SELECT key, sum(value::int8) FROM (${join(records, " UNION ALL ")}) records, jsonb_each_text(hook_rows)
    WHERE key <> 'onFinished' GROUP BY 1 ORDER BY 1`);
  return hooks.map(([hook = "", rows]) => finding("hook_has_run", { hook, rows: Number(rows) }));
}

/** A query for the rows of a hook's table that stay gone, each as the hook would be given it. */
function stayingGone(all: readonly ArchivedRows[], oid: string, columns: readonly string[]): Sql {
  const own = all.filter(
    ({ target, shape }) => target.oid === oid && !shape.update && columns.every((name) => shape.columns.includes(name)),
  );
  const each = ({ shape, part }: ArchivedRows): Sql => {
    const values = raw(columns.map((name) => storedAt(shape.columns.indexOf(name))).join());
    return sql`SELECT jsonb_object(${columns}::text[], ARRAY[${values}]::text[]) FROM ${storedRows(part)} stored WHERE ${raw(hasMark("missing"))}`;
  };
  return join([raw("SELECT NULL::jsonb WHERE false"), ...own.map(each)], " UNION ALL ");
}

/** A call of afterDelete that is still owed would remove the files of rows that are back. */
export async function withdrawHookCalls(
  tx: Connection,
  { kind, id }: Archive,
  all: readonly ArchivedRows[],
): Promise<Pick<Restored, "withdrawnByHook" | "triedByHook">> {
  const isOwn = sql`${raw(`${kind}_id`)} = ${id}`;
  const hooks = await tx.rows(sql`
    SELECT DISTINCT ON (hook) hook, pg_catalog.to_regclass(hook)::oid, to_json(ARRAY(SELECT jsonb_object_keys(rows -> 0)))
    FROM pgdrain.deliveries WHERE ${isOwn} AND hook IS NOT NULL`);
  const withdrawn: [string, number][] = [];
  const tried: [string, number][] = [];
  for (const [hook = "", oid = "", columns = "[]"] of hooks) {
    const [[rows, begun] = []] = await tx.rows(sql`
      WITH owed AS (
        SELECT id, attempt, jsonb_array_length(rows) AS before, (
          SELECT coalesce(jsonb_agg(one), '[]') FROM jsonb_array_elements(rows) one
          WHERE (one IN (${stayingGone(all, oid, JSON.parse(columns))})) IS TRUE) AS kept
        FROM pgdrain.deliveries WHERE ${isOwn} AND hook = ${hook} FOR UPDATE),
      emptied AS (DELETE FROM pgdrain.deliveries d USING owed WHERE d.id = owed.id AND kept = '[]'),
      shortened AS (UPDATE pgdrain.deliveries d SET rows = kept FROM owed WHERE d.id = owed.id AND kept <> '[]')
      SELECT sum(rows), sum(rows) FILTER (WHERE attempt > 0) FROM (SELECT attempt, before - jsonb_array_length(kept) AS rows FROM owed) calls`);
    if (Number(rows) > 0) withdrawn.push([hook, Number(rows)]);
    if (Number(begun) > 0) tried.push([hook, Number(begun)]);
  }
  return { withdrawnByHook: Object.fromEntries(withdrawn), triedByHook: Object.fromEntries(tried) };
}
