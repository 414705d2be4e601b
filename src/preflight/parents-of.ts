import { bare, from, fromPhysical, matches } from "../catalog/expressions.ts";
import type { Connection } from "../db/connection.ts";
import { condition, join, raw, sql } from "../db/sql.ts";
import type { Lookup } from "../rows/references.ts";
import { atRows, byTable, type Row } from "../rows/row.ts";
import { rowReader } from "../rows/select.ts";

/** As `findParents`, where it does not matter which row points at which. Each parent is looked up and sent once. */
export async function distinctParents(tx: Connection, lookups: readonly Lookup[]): Promise<Row[]> {
  const parents: Row[][] = [];
  for (const { foreignKey, rows: all } of lookups) {
    // The key can tell apart what the column holds equal, as from citext to text.
    const columns = foreignKey.pairs.map(({ child: { sqlName } }, i) =>
      raw(`${sqlName} AS pgdrain_${i}, ${sqlName}::text COLLATE "C" AS pgdrain_text_${i}`),
    );
    const match = matches(foreignKey, { child: (_, i) => raw(`pgdrain_child.pgdrain_${i}`), parent: bare });
    for (const [physical, rows] of byTable(all)) {
      // OFFSET 0 keeps the join a loop of index lookups. A link from text may have no index, and is better hashed.
      const query = sql`
        SELECT pgdrain_parent.*
        FROM (SELECT DISTINCT ${join(columns, ", ")} FROM ${fromPhysical(physical, foreignKey.child)}
              WHERE ${atRows(rows)} AND ${condition(foreignKey.where)}) pgdrain_child,
        LATERAL (SELECT tableoid, ctid FROM ${from(foreignKey.parent)}
                 WHERE ${match} ${raw(foreignKey.isLink ? "" : "OFFSET 0")}) pgdrain_parent`;
      tx.queue(query, (found) => parents.push(found.rows.map(rowReader(foreignKey.parent))));
    }
  }
  await tx.flush();
  return parents.flat();
}
