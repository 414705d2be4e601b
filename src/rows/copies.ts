import { assignmentsBy, equalsText, from } from "../catalog/expressions.ts";
import { withStoredValues } from "../catalog/set.ts";
import { ownRows, topOf } from "../catalog/tables.ts";
import type { Column, ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { type Contents, columnsBesides, contentsOf, keyBesides, wholeRow } from "./records.ts";
import { atCtids, CTID, identityOf } from "./row.ts";
import { asText, fromText, storedAt } from "./shape.ts";

/** Columns that an update sets, and that a restore puts back together. */
export interface SetColumns {
  readonly columns: readonly Column[];
  /** The SQL for the text of each new value, where that is known before the update. */
  readonly values?: readonly string[];
}

/** What a foreign key writes when its parent goes. */
export async function setBy(tx: Connection, foreignKey: ForeignKey): Promise<SetColumns> {
  const { setColumns: columns, action, placeholder, child, set } = foreignKey;
  if (set) return { columns };
  if (action !== "SET DEFAULT") return { columns, values: columns.map((_, i) => placeholder?.[i] ?? "NULL") };
  const defaults = await withStoredValues(tx, child.table, assignmentsBy(foreignKey));
  return { columns, values: defaults.map(({ stored, column }) => asText(stored as string, column)) };
}

/** What to archive of some locked rows before they change. */
export interface Copy extends Contents {
  readonly physical: Table;
  /** Where their change cannot be foreseen: what to archive instead once it is done, given the rows as they were stored. */
  mend?(stored: Sql): Pick<Contents, "values" | "from">;
}

const namesOf = (columns: readonly Column[]): string[] => columns.map(({ name }) => name);

function copyOf(physical: Table, ctids: readonly string[], columns: readonly Column[]): Copy {
  const rows = sql`ONLY ${raw(physical.sqlName)} WHERE ${atCtids(ctids)}`;
  return { physical, ...contentsOf(physical, columns, rows, ctids.length) };
}

/** For a statement on the table: its row has the stored row's values in `key`. */
function isSameRow({ shape }: Copy, key: readonly Column[]): Sql {
  const stored = ({ name, type }: Column): Sql => raw(fromText(storedAt(shape.columns.indexOf(name)), type));
  return join(
    key.map((column) => equalsText(column, stored(column))),
    " AND ",
  );
}

/** Leaves out the rows that `key` still finds. */
function withoutKeptRows(copy: Copy, key: readonly Column[]): Copy {
  const isKept = sql`EXISTS (SELECT FROM ONLY ${raw(copy.physical.sqlName)} WHERE ${isSameRow(copy, key)})`;
  const values = copy.values.map((_, i) => storedAt(i));
  return { ...copy, mend: (stored) => ({ values, from: sql`${stored} stored WHERE NOT ${isKept}` }) };
}

/** `canStay`: a trigger may keep them. */
export function copyToDelete(physical: Table, ctids: readonly string[], canStay: boolean): Copy {
  const key = identityOf(physical);
  const copy = copyOf(physical, ctids, [...wholeRow(physical), ...(canStay && key.includes(CTID) ? [CTID] : [])]);
  return canStay ? withoutKeptRows(copy, key) : copy;
}

/**
 * The old values of the columns that are set, then the new ones, and before both what finds the row again. New values
 * that are not known are read afterwards, which takes a key. `canStay`: a trigger may keep the update from happening.
 */
export function copyToUpdate(
  physical: Table,
  ctids: readonly string[],
  groups: readonly SetColumns[],
  canStay: boolean,
): Copy {
  const known = new Map(groups.flatMap(({ columns, values }) => columns.map(({ name }, i) => [name, values?.[i]])));
  const set = physical.columns.filter(({ name }) => known.has(name));
  const key = keyBesides(physical, set);
  const old = copyOf(physical, ctids, [...(key ?? [CTID, ...columnsBesides(physical, set)]), ...set]);
  const update = { set: namesOf(set), references: groups.map(({ columns }) => namesOf(columns)), hasKey: !!key };
  const copy = {
    ...old,
    shape: { ...old.shape, update },
    values: [...old.values, ...set.map(({ name }) => known.get(name) ?? "NULL::text")],
  };
  if (groups.every(({ values }) => values)) return !key && canStay ? withoutKeptRows(copy, [CTID]) : copy;
  if (!key) throw new Error(`The update of ${physical.label} cannot be archived without a key.`);

  const texts = raw(set.map((column) => `${asText(column.sqlName, column)} COLLATE "default"`).join(", "));
  const now = sql`SELECT ARRAY[${texts}] FROM ${from(ownRows(topOf(physical)))} WHERE ${isSameRow(copy, key)}`;
  const values = [...old.values.map((_, i) => storedAt(i)), ...set.map((_, i) => `pgdrain_now[${i + 1}]`)];
  const mend = (stored: Sql): Pick<Contents, "values" | "from"> => ({
    values,
    from: sql`(SELECT pgdrain_values, (${now}) AS pgdrain_now FROM ${stored} stored OFFSET 0) updated`,
  });
  return { ...copy, mend };
}
