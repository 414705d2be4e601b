import type { Graph } from "../catalog/graph.ts";
import { uniqueKeys } from "../catalog/indexes.ts";
import { APPLICATION_SCHEMA, SETTING_NAME } from "../catalog/names.ts";
import { isText } from "../catalog/tables.ts";
import type { Key, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import { columnsSetting } from "./follow.ts";

/** What a reference to this table is usually called, in lower case and without separators. */
function referenceNames({ alias }: Table): string[] {
  const name = alias.toLowerCase().replace(/[^a-z\d]/g, "");
  return [name, name.replace(/s$/, ""), name.replace(/es$/, ""), name.replace(/ies$/, "y")].map((form) => `${form}id`);
}

/** Columns named like a key to a doomed table that neither a foreign key nor a link covers. Their rows would stay. */
export async function unlinkedColumns(tx: Connection, graph: Graph, links: readonly Key[]): Promise<Finding[]> {
  const tables = new Set([...graph.doomed].map((leaf) => leaf.partitionOf.at(-1) ?? leaf));
  const keyed = [...tables].filter((table) => uniqueKeys(table)[0]?.length === 1);
  const targets = new Map(keyed.toReversed().flatMap((table) => referenceNames(table).map((name) => [name, table])));

  await tx.script("SET LOCAL enable_seqscan = on");
  const columns = await tx.rows<[string, string, string, string, string]>(sql`
    SELECT c.oid, lower(replace(attname, '_', '')), nspname || '.' || relname || '.' || attname,
           ${raw(SETTING_NAME)} || '.' || quote_ident(attname), (SELECT typcategory FROM pg_type WHERE oid = atttypid)
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE lower(replace(attname, '_', '')) = ANY (${[...targets.keys()]}::text[])
      AND relkind IN ('r', 'p') AND NOT relispartition AND attinhcount = 0 AND ${raw(APPLICATION_SCHEMA)}
      AND (c.oid, attnum) NOT IN (SELECT conrelid, unnest(conkey) FROM pg_constraint WHERE contype = 'f')
    ORDER BY 3`);

  const linked = new Set(
    links.flatMap((key) => key.pairs.map(({ child }) => `${key.child.table.label}.${child.name}`)),
  );
  return columns.flatMap(([oid, reference, label, setting, typeCategory]): Finding[] => {
    const target = targets.get(reference) as Table;
    const key = uniqueKeys(target)[0] ?? [];
    // Text can spell any key, but a number cannot hold a uuid.
    const canHoldKey = isText({ typeCategory }) || typeCategory === key[0]?.typeCategory;
    if (target.oid === oid || linked.has(label) || !canHoldKey) return [];
    const entry = `{ "from": ${JSON.stringify(setting)}, "to": ${JSON.stringify(columnsSetting(target, key))} }`;
    const problem = `${label} is named like a key to ${target.label} but has no foreign key, so its rows would stay.`;
    return [
      {
        code: "unlinked_column",
        severity: "warning",
        key: label,
        problem,
        remedy: `To delete them too: "links": [${entry}].`,
      },
    ];
  });
}
