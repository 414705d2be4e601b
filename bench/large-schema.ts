// Tables and rows for the large graph. Rows with even ids belong to project 1, and those with odd ids to project 2.
import { type Dataset, part, projects, scatter } from "./datasets.ts";
import { type ForeignKey, largeGraph } from "./large-graph.ts";

/** The three busiest tables, at which 51, 31 and 17 keys point, and how many of each 270 rows they hold. */
const BUSY = new Map([
  [1, 17],
  [2, 7],
  [4, 51],
]);
/** The rest is in leaves, below the root and the busy tables. */
const LEAVES = new Map([
  [0, [34, 25]],
  [1, [17, 17]],
  [2, [34, 34]],
  [4, [34]],
]);
const ROWS_OF_A_SMALL_TABLE = 40;

const name = (table: number): string => (table === 0 ? "projects" : `table_${table}`);

const LOG_DELETES = `
  CREATE TABLE deleted_rows (table_name text, id bigint);
  CREATE FUNCTION log_deletes() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO deleted_rows SELECT TG_TABLE_NAME, id FROM old_rows; RETURN NULL; END';`;

const trigger = (table: string): string => `
  CREATE TRIGGER log_deletes AFTER DELETE ON ${table} REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION log_deletes();
  ALTER TABLE ${table} ENABLE ALWAYS TRIGGER log_deletes;`;

/** The project's rows in each table that has many. */
function largeTables(keysByChild: Map<number, ForeignKey[]>, rows: number): Map<number, number> {
  const referenced = new Set([...keysByChild.values()].flat().map(({ parent }) => parent));
  const shares = new Map(BUSY);
  for (const [parent, leafShares] of LEAVES) {
    const leaves = [...keysByChild]
      .filter(([table, [first]]) => !referenced.has(table) && first?.parent === parent && first.action === "CASCADE")
      .map(([table]) => table);
    for (const [i, share] of leafShares.entries()) shares.set(leaves[i] as number, share);
  }
  return new Map([...shares].map(([table, share]) => [table, part(rows, share / 270)]));
}

/** Every key is filled. A cascade stays within its project, and half of each SET NULL key's rows point at the other. */
function keyValue({ child, parent, action }: ForeignKey, position: number, large: Map<number, number>): string {
  // A blocking key holds only rows that stay.
  if (action === "RESTRICT" || action === "NO ACTION") return parent === 0 ? "2" : "1";
  if (parent === child) return "CASE WHEN g > 2 THEN g - 2 END";
  const isOdd = action === "SET NULL" ? "g / 2 % 2" : "g % 2";
  if (parent === 0) return `1 + ${isOdd}`;
  return `2 * (${scatter(large.get(parent) ?? ROWS_OF_A_SMALL_TABLE / 2, position)}) - ${isOdd}`;
}

/** About `rows` rows, nearly all in ten tables. A statement trigger on each of the three busiest logs what it loses. */
export function largeSchema(rows: number): Dataset {
  const keysByChild = Map.groupBy(largeGraph(), ({ child }) => child);
  const large = largeTables(keysByChild, rows);
  const tables = [...keysByChild].map(([table, keys]) => {
    const columns = keys.map((key, i) => `(${keyValue(key, i, large)})::bigint AS key_${i}`);
    const count = 2 * (large.get(table) ?? ROWS_OF_A_SMALL_TABLE / 2);
    return `
      CREATE TABLE ${name(table)} AS SELECT g AS id, ${columns}, 0 AS touched FROM generate_series(1, ${count}::bigint) g;
      ALTER TABLE ${name(table)} ADD PRIMARY KEY (id);`;
  });
  const constraints = [...keysByChild.values()].flatMap((keys) =>
    keys.map(
      ({ child, parent, action }, i) => `
        CREATE INDEX ON ${name(child)} (key_${i});
        ALTER TABLE ${name(child)} ADD FOREIGN KEY (key_${i}) REFERENCES ${name(parent)} ON DELETE ${action};`,
    ),
  );
  const busy = [...BUSY.keys()].map(name);
  return {
    sql: [projects(), ...tables, ...constraints, LOG_DELETES, ...busy.map(trigger)].join(""),
    path: busy,
    config: { allowTriggers: busy.map((table) => `${table}.log_deletes`) },
  };
}
