import { pluralize } from "inflection";
import { uniqueKeys } from "../catalog/indexes.ts";
import { APPLICATION_SCHEMA } from "../catalog/names.ts";
import { isText } from "../catalog/tables.ts";
import type { Column, ForeignKey, Source } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import { COMMON_NAME, hasTypeOf, ID_ENDING, isNamedAfter, plain, stemOf } from "../plan/unlinked.ts";
import { rootOf } from "../rows/records.ts";

// The columns that are named like a key of one table. `plan` suggests deleting by such names, and so takes only the
// surest. A proof must miss none, and only reads.

export interface Candidate extends Pick<Column, "name" | "type" | "typeCategory"> {
  readonly table: string;
  readonly label: string;
  readonly schema: string;
  readonly isPartitioned: boolean;
  /** A foreign key says what it refers to. A tenant's column, which a composite one only carries along, has none. */
  readonly hasForeignKey: boolean;
}

/** Columns of one table, each with the column of a unique key that it is named after. */
export interface Namesake {
  readonly pairs: readonly { readonly child: Candidate; readonly parent: Column }[];
  /** Every column of that key is among them. */
  readonly isWhole: boolean;
}

/** `createdByUserId` gives `createdbyuserid`, `byuserid`, `userid` and `id`. */
function endings(name: string): string[] {
  const words = name.split(/[^\p{L}\p{N}]+|(?<=[\p{Ll}\p{N}])(?=\p{Lu})/u);
  return words.map((_, i) => plain(words.slice(i).join("")));
}

const tableNames = (stem: string): string[] => [stem, `${stem}s`, `${stem}es`, pluralize(stem)];

function readCandidates(tx: Connection, keyColumns: readonly Column[]): Promise<Candidate[]> {
  const patterns = keyColumns.map(({ name }) => `%${plain(name)}`).filter((pattern) => pattern !== "%id");
  return tx.objects(sql`
    SELECT * FROM (
      SELECT format('%I.%I', nspname, relname) AS table, nspname || '.' || relname AS label, quote_ident(nspname) AS schema,
             relkind = 'p' AS "isPartitioned", attname AS name, typcategory AS "typeCategory",
             format_type(coalesce(nullif(typbasetype, 0), t.oid), -1) AS type, plain LIKE ANY (${patterns}::text[]) AS "isAlike",
             EXISTS (SELECT FROM pg_constraint, unnest(conkey, confkey) pair (own, theirs), pg_attribute parent
                     WHERE conrelid = c.oid AND contype = 'f' AND own = a.attnum AND (parent.attrelid, parent.attnum) = (confrelid, theirs)
                       AND (cardinality(conkey) = 1 OR parent.attname <> a.attname)) AS "hasForeignKey"
      FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
      JOIN pg_type t ON t.oid = atttypid, lower(translate(attname COLLATE "default", '_- ', '')) plain
      WHERE relkind IN ('r', 'p') AND NOT relispartition AND ${raw(APPLICATION_SCHEMA)} AND attnum > 0
        AND plain LIKE ANY (${[...patterns, "%_id"]}::text[])) found
    WHERE "isAlike" OR NOT "hasForeignKey" ORDER BY label, name`);
}

export async function findNamesakes(tx: Connection, root: Source, links: readonly ForeignKey[]): Promise<Namesake[]> {
  const parent = rootOf(root.table);
  const keys = uniqueKeys(root.table);
  const candidates = await readCandidates(tx, keys.flat());
  const rows = await tx.rows(sql`SELECT relnamespace::regnamespace, relname FROM pg_class WHERE relkind IN ('r', 'p')`);
  const tables = new Set(rows.map(([schema, name = ""]) => `${schema}.${plain(name)}`));
  const home = parent.sqlName.slice(0, -parent.alias.length - 1);
  const hasTable = (schema: string, stem: string): boolean =>
    tableNames(stem).some((name) => tables.has(`${schema}.${name}`));

  /** The longest name of a table decides: `team_user_id` is for `team_users`. A tenant's schema has its own tables. */
  const namesParent = ({ name, schema }: Candidate, ending: string): boolean => {
    const stems = endings(name).flatMap((each) => (each.endsWith(ending) && each.slice(0, -ending.length)) || []);
    const stem = stems.find((each) => hasTable(schema, each) || hasTable(home, each));
    return !!stem && tableNames(stem).includes(plain(parent.alias)) && (schema === home || !hasTable(schema, stem));
  };
  /** A key that is itself a reference, as `profiles.user_id` is, does not own its name. */
  const ownsName = (column: Column): boolean =>
    !candidates.some(
      ({ label, name, hasForeignKey }) => hasForeignKey && label === parent.label && name === column.name,
    ) &&
    (!hasTable(home, stemOf(column)) || tableNames(stemOf(column)).includes(plain(parent.alias)));
  const fits = (child: Candidate, column: Column): boolean =>
    hasTypeOf(child, column) || isText(child) || isText(column);

  const spokenFor = new Set([
    ...links.flatMap(({ child, pairs }) =>
      child.physicalTables.flatMap(({ label }) => pairs.map((pair) => `${label}.${pair.child.name}`)),
    ),
    ...root.physicalTables.flatMap(({ label }) =>
      keys.filter((key, i) => i === 0 || key.length === 1).flatMap((key) => key.map(({ name }) => `${label}.${name}`)),
    ),
  ]);
  const byTable = Map.groupBy(candidates, ({ table }) => table);

  /** `child` is the column that tells the table. The rest of a composite key need only be called what they are there. */
  const namesakesOf = (child: Candidate, key: readonly Column[], position: number): Namesake[] => {
    const id = key.find(({ name }) => plain(name) === "id") ?? key.at(-1);
    const isId = (column: Column): boolean =>
      column === id &&
      (position === 0
        ? fits(child, column)
        : new RegExp(ID_ENDING).test(plain(column.name)) && hasTypeOf(child, column));
    const named = key.find(
      (column) =>
        (fits(child, column) && namesParent(child, plain(column.name))) || (isId(column) && namesParent(child, "id")),
    );
    const isTelling = (column: Column): boolean =>
      isNamedAfter(parent, column) || (position === 0 && !key.some((each) => COMMON_NAME.test(stemOf(each))));
    const isAtHome = child.schema === home || !tables.has(`${child.schema}.${plain(parent.alias)}`);
    const own =
      named ??
      key.find(
        (column) =>
          plain(column.name) === plain(child.name) &&
          isAtHome &&
          fits(child, column) &&
          isTelling(column) &&
          ownsName(column),
      );
    if (!own) return [];
    let found: Namesake["pairs"][] = [[]];
    for (const column of key) {
      const isAlike = (other: Candidate): boolean =>
        other !== child &&
        stemOf(column) !== "" &&
        fits(other, column) &&
        endings(other.name).includes(plain(column.name));
      const children = column === own ? [child] : (byTable.get(child.table) ?? []).filter(isAlike);
      if (children.length > 0)
        found = found.flatMap((pairs) => children.map((each) => [...pairs, { child: each, parent: column }]));
    }
    return found
      .map((pairs) => ({ pairs, isWhole: pairs.length === key.length }))
      .filter(({ isWhole }) => isWhole || named);
  };

  return candidates
    .filter(({ label, name, hasForeignKey }) => !hasForeignKey && !spokenFor.has(`${label}.${name}`))
    .flatMap((child) => {
      const byKey = keys.map((key, i) => namesakesOf(child, key, i)).filter(({ length }) => length > 0);
      const isSameType = ({ pairs }: Namesake): boolean => pairs.every((pair) => hasTypeOf(pair.child, pair.parent));
      const whole = byKey.filter((all) => all.some(({ isWhole }) => isWhole));
      return whole.find((all) => all.some(isSameType)) ?? whole[0] ?? byKey[0] ?? [];
    });
}
