import { current, PRINTING, switchTo } from "./settings.ts";

interface Typed {
  readonly type: string;
  readonly typeCategory: string;
}

const { there, back } = switchTo(PRINTING, "value");

const IS_EXACT_ALREADY = `(SELECT ${current("datestyle")} LIKE 'ISO%' AND ${current("intervalstyle")} = 'postgres' AND ${current("extra_float_digits")}::int > 0 AND ${current("bytea_output")} = 'hex')`;

/**
 * A value as its type prints it under `PRINTING`, in a statement that runs under the user's settings. An array's elements
 * are worked out in order, and with the server's defaults nothing is switched. The subquery lets a join hash on it.
 */
export function exactText(expression: string): string {
  const text = `pg_catalog.concat(${expression})`;
  const switched = `(ARRAY[${[...there, text, ...back].join(", ")}])[${there.length + 1}]`;
  // IS NULL would also hold for a composite of NULLs.
  return `(SELECT CASE WHEN num_nulls(${expression}) = 1 THEN NULL WHEN ${IS_EXACT_ALREADY} THEN ${text} ELSE ${switched} END)`;
}

/** No setting changes how it prints. The categories are booleans, strings, enums, network addresses and bit strings. */
export function hasOneText({ type, typeCategory }: Typed): boolean {
  return (
    "BSEIV".includes(typeCategory) || /^(smallint|integer|bigint|numeric|uuid|jsonb?|tid|oid|text)(\[\])?$/.test(type)
  );
}

/** For a column whose value leaves the statement as text, such as a key: what to select, or to cast to text. */
export function exactValue(column: Typed & { readonly sqlName: string }): string {
  return hasOneText(column) ? column.sqlName : exactText(column.sqlName);
}
