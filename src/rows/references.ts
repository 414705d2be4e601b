import { bare, from, fromPhysical, matches } from "../catalog/expressions.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import { atRows, byTable, makeRow, type Row } from "./row.ts";
import { rowReader } from "./select.ts";

/** `child` points at `parent` through `foreignKey`. */
export interface Reference {
  readonly foreignKey: ForeignKey;
  readonly child: Row;
  readonly parent: Row;
}

export interface Lookup {
  readonly foreignKey: ForeignKey;
  readonly rows: readonly Row[];
  /** Where the foreign key leads back into its own table, go on for this many further parents, nearest first. */
  readonly further?: number;
  /** It does not matter which row points at which. Of those with the same values, only one is looked up. */
  readonly onlyParents?: boolean;
}

/** Finds the rows that these rows point at, in one round trip. */
export async function findParents(tx: Connection, lookups: readonly Lookup[]): Promise<Reference[]> {
  const references: Reference[] = [];
  for (const { foreignKey, rows: all, further, onlyParents } of lookups) {
    for (const [physical, rows] of byTable(all)) {
      const first = parentsQuery(foreignKey, physical, atRows(rows), onlyParents);
      const climb = (): Sql => sql`
        WITH RECURSIVE pgdrain_found (child_ctid, child_xmin, parent_table, parent_ctid, parent_xmin) AS (
          ${first} UNION
          SELECT next.* FROM pgdrain_found, LATERAL (${parentsQuery(foreignKey, physical, raw("ctid = pgdrain_found.parent_ctid"))}) next
          WHERE pgdrain_found.parent_table = ${physical.oid})
        SELECT * FROM pgdrain_found LIMIT ${rows.length + (further ?? 0)}`;
      tx.queue(
        further && !foreignKey.isLink && foreignKey.parent.physicalTables.includes(physical) ? climb() : first,
        (found) => {
          const readParent = rowReader(foreignKey.parent);
          for (const [ctid = "", xmin, ...parent] of found.rows)
            references.push({ foreignKey, child: makeRow(physical, ctid, xmin), parent: readParent(parent) });
        },
      );
    }
  }
  await tx.flush();
  return references;
}

// Each side stands in a subquery of its own, so that a link's `where` sees its table's columns and no others.
function parentsQuery(foreignKey: ForeignKey, physical: Table, start: Sql, isDistinct = false): Sql {
  const columns = foreignKey.pairs.map(({ child }, i) => raw(`${child.sqlName} AS pgdrain_${i}`));
  const match = matches(foreignKey, { child: (_, i) => raw(`pgdrain_child.pgdrain_${i}`), parent: bare });
  // The key can tell apart what the column holds equal, as from citext to text.
  const values = foreignKey.pairs.map(({ child: { sqlName } }) => `${sqlName}, ${sqlName}::text COLLATE "C"`);
  const distinct = raw(isDistinct ? `DISTINCT ON (${values.join(", ")}) ` : "");
  // OFFSET 0 keeps the join a loop of index lookups. A link from text may have no index, and is better hashed.
  return sql`
    SELECT pgdrain_child.pgdrain_ctid, pgdrain_child.pgdrain_xmin, pgdrain_parent.*
    FROM (SELECT ${distinct}ctid AS pgdrain_ctid, xmin AS pgdrain_xmin, ${join(columns, ", ")}
          FROM ${fromPhysical(physical, foreignKey.child)} WHERE ${start} AND ${condition(foreignKey.where)} OFFSET 0) pgdrain_child,
    LATERAL (SELECT tableoid AS pgdrain_table, ctid AS pgdrain_place, xmin AS pgdrain_version FROM ${from(foreignKey.parent)}
             WHERE ${match} ${raw(foreignKey.isLink ? "" : "OFFSET 0")}) pgdrain_parent`;
}
