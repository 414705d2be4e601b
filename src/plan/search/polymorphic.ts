import { isText } from "../../catalog/tables.ts";
import type { Connection } from "../../db/connection.ts";
import { isLockConflict, isRejection, isTimeout } from "../../db/errors.ts";
import { raw, sql } from "../../db/sql.ts";
import type { Candidate, Relation } from "./inventory.ts";
import { plain } from "./names.ts";

export const TYPE_ENDINGS = ["type", "class", "model", "table", "tablename", "kind"];
const MOST_ROWS_READ = 100_000;
const MOST_TYPES = 1_000;

/** The column that says which table its neighbour refers to. */
export interface TypeColumn {
  readonly column: Candidate;
  /** SQL over the row, for the name of its type. */
  readonly expression: string;
}

/** `source_type` for `source_id`, `table_name` for `record_id`, and Django's `content_type_id` for `object_id`. */
export function typeColumnOf(id: Candidate, beside: Candidate[], contentTypes?: Relation): TypeColumn | undefined {
  const stem = /^(.+?)(uuid|id|pk)$/.exec(plain(id.name))?.[1];
  if (!stem) return undefined;
  const find = (names: string[]): Candidate | undefined =>
    beside.find((other) => other !== id && names.includes(plain(other.name)));
  const owner = stem.replace(/object$/, "");
  const contentType = find([`${owner}contenttypeid`, `${owner}ctid`, `${owner}typeid`]);
  if (contentTypes && contentType) {
    const lookup = `FROM ${contentTypes.settingName} ct WHERE ct.id = ${contentType.sqlName}`;
    return { column: contentType, expression: `(SELECT ct.app_label || '.' || ct.model ${lookup})` };
  }
  const general = /^(record|row|object|entity)$/.test(stem) ? ["tablename", "contenttype", "contenttypeid"] : [];
  const column = find([...TYPE_ENDINGS.map((ending) => stem + ending), ...general]);
  return column && { column, expression: isText(column) ? column.sqlName : `${column.sqlName}::text` };
}

/** All of them where an index can be skipped through; else those of the first rows. */
export async function readTypes(tx: Connection, table: Relation, type: TypeColumn): Promise<string[] | undefined> {
  const { column, expression } = type;
  if (table.kind === "f") return undefined;
  const [name, from] = [raw(column.sqlName), raw(table.sqlName)];
  const values = column.leadsIndex
    ? sql`WITH RECURSIVE found (value) AS (
            (SELECT ${name} FROM ${from} ORDER BY 1 LIMIT 1) UNION ALL
            SELECT (SELECT t.${name} FROM ${from} t WHERE t.${name} > found.value ORDER BY 1 LIMIT 1) FROM found WHERE value IS NOT NULL)
          SELECT value AS ${name} FROM found`
    : sql`SELECT DISTINCT ${name} FROM (SELECT ${name} FROM ${from} LIMIT ${MOST_ROWS_READ}) sample`;
  const query = sql`SELECT ${raw(expression)} FROM (${values} LIMIT ${MOST_TYPES}) types ORDER BY 1`;
  const isUnreadable = (error: unknown): boolean => isRejection(error) || isLockConflict(error) || isTimeout(error);
  tx.set("enable_seqscan", "on");
  const types = await tx.rehearse(() => tx.rows(query), isUnreadable);
  return types instanceof Error ? undefined : types.flat().filter(Boolean);
}
