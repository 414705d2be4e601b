import { raw, type Sql, sql } from "../../db/sql.ts";
import { fromText, quoted, ROWS_A_RECORD, type Shape, storedAt, storedRows } from "../../rows/shape.ts";
import { hasMark, IS_LEFT_OUT } from "./marks.ts";
import type { Part } from "./parts.ts";
import { mentions, ownRowsOf, type Target, type TargetColumn } from "./target.ts";

/** How to convert a part's rows. */
export interface Conversion {
  /** By today's column: SQL over the row as it was. */
  readonly expressions: ReadonlyMap<string, string>;
  /** The archived types that still exist, as SQL. A value of any other is text. */
  readonly oldTypes: ReadonlyMap<string, string>;
}

/** Of an updated row: as it was before the update, or as that left it. */
type Version = "old" | "new";

export const storedColumns = ({ columns }: Shape): string[] => columns.filter((name) => name !== "ctid");

/** The record of a `pgdrain_row`. */
export const recordOf = (row: string): string => String(BigInt(row) / BigInt(ROWS_A_RECORD));

/** A part's rows as SQL, in the columns and types that their table has today. */
export class ArchivedRows {
  readonly part: Part;
  readonly shape: Shape;
  readonly target: Target;
  readonly conversion: Conversion | undefined;
  /** By today's column, the archived one that holds its values. */
  readonly #sources = new Map<string, string>();

  constructor(part: Part, target: Target, conversion?: Conversion) {
    this.part = part;
    this.shape = part.shape;
    this.target = target;
    this.conversion = conversion;
    for (const name of storedColumns(this.shape)) if (conversion?.expressions.has(name)) this.#sources.set(name, name);
    for (const name of storedColumns(this.shape)) {
      const column = this.successorOf(name) ?? this.column(name);
      // A column that has taken the name of a dropped one has none of its values.
      if (column && !this.#sources.has(column.name) && (column.name !== name || !this.isReplaced(name)))
        this.#sources.set(column.name, name);
    }
  }

  /** The id of the archive that has this `pgdrain_row`, if it is one of these. */
  archiveOf(row: string): string | undefined {
    return this.part.archiveIds[recordOf(row)];
  }

  /** The same rows by their archive's id, for reading. Each part keeps the counts of the whole. */
  byArchive(): Map<string, ArchivedRows> {
    const { part, target, conversion } = this;
    const records = [...Map.groupBy(part.ids, (id) => part.archiveIds[id] as string)];
    return new Map(
      records.map(([archiveId, ids]) => [archiveId, new ArchivedRows({ ...part, ids }, target, conversion)]),
    );
  }

  /** An attnum says which column is which only in the very table that was archived, and not in a dump of it. */
  get isSameTable(): boolean {
    return this.shape.oid === this.target.oid;
  }

  column(name: string): TargetColumn | undefined {
    return this.target.columns.find((column) => column.name === name);
  }

  /** What an archived column is today, under whatever name. */
  successorOf(name: string): TargetColumn | undefined {
    const number = this.isSameTable && this.shape.numbers?.[this.shape.columns.indexOf(name)];
    return this.target.columns.find((column) => column.number === number);
  }

  /** Another column has taken the name of this archived one. */
  isReplaced(name: string): boolean {
    return this.isSameTable && !!this.column(name) && this.successorOf(name)?.name !== name;
  }

  sourceOf(name: string): string | undefined {
    return this.#sources.get(name);
  }

  /** Whether the archive gives today's column its value. */
  has(name: string): boolean {
    return this.#sources.has(name) || (!this.shape.update && !!this.conversion?.expressions.has(name));
  }

  /** Whether an update has set today's column. */
  sets(name: string): boolean {
    return !!this.shape.update?.set.includes(this.#sources.get(name) ?? "");
  }

  /** The columns that a deleted row comes back with, or that find an updated one. */
  get ownColumns(): TargetColumn[] {
    return this.target.columns.filter(({ name, isGenerated }) => this.has(name) && !isGenerated && !this.sets(name));
  }

  /** A FROM item and its WHERE, for the rows that are to come back. `value` refers to it. */
  get returning(): Sql {
    return sql`${storedRows(this.part)} pgdrain_stored WHERE ${raw(this.part.hasMarks ? `NOT ${IS_LEFT_OUT}` : "true")}`;
  }

  /** The SQL for a column that the archive `has`. */
  value({ name, number, type, collate, filledBy }: TargetColumn, version: Version = "old"): string {
    const expression = this.conversion?.expressions.get(name);
    let value = fromText(this.#text(this.#sources.get(name) ?? "", version), type, this.isSameTable);
    if (expression?.toUpperCase() === "DEFAULT") value = `(${filledBy})::${type}`;
    else if (expression) value = `(SELECT (${expression}\n) FROM ${this.#asItWas(version)})::${type}`;
    const mayBeCleared = this.part.hasMarks && version === "old";
    return (mayBeCleared ? `CASE WHEN NOT ${hasMark(`null ${number}`)} THEN ${value} END` : value) + collate;
  }

  /** The live row `alias` has this row's values in `key`. */
  isSameRow(alias: string, key: readonly TargetColumn[] = this.ownColumns): string {
    return key.map((column) => `${alias}.${quoted(column.name)} ${column.equals} ${this.value(column)}`).join(" AND ");
  }

  /**
   * A FROM item for the rows as they would be once they are back, beside the columns of `storedRows`. Of the columns
   * that the archive lacks, it has those that `usedBy` mentions: a new one's default, or an updated row's live value.
   */
  asTable(usedBy: string, alias: string = this.target.alias): Sql {
    const lacking = this.target.columns.filter(({ name }) => !this.has(name));
    const generated = lacking.filter((column) => column.isGenerated && mentions(usedBy, column));
    const needed = [usedBy, ...generated.map(({ filledBy }) => filledBy)].join(" ");
    const others = lacking.filter((column) => !column.isGenerated && mentions(needed, column));
    const outputs = (columns: readonly TargetColumn[], sqlFor: (column: TargetColumn) => string): Sql =>
      raw(columns.map((column) => `, ${sqlFor(column)} AS ${quoted(column.name)}`).join(""));
    const own = this.target.columns.filter(({ name }) => this.has(name));
    return sql`(
      SELECT *${outputs(generated, ({ filledBy, type, collate }) => `(${filledBy})::${type}${collate}`)} FROM (
        SELECT *${outputs(own, (column) => this.value(column))}${outputs(others, (column) => this.#lacking(column))}
        FROM ${this.returning}) pgdrain_typed) ${raw(alias)}`;
  }

  #text(name: string, version: Version): string {
    const { columns, update } = this.shape;
    const position = version === "new" ? (update?.set.indexOf(name) ?? -1) : -1;
    return storedAt(position < 0 ? columns.indexOf(name) : columns.length + position);
  }

  #asItWas(version: Version): string {
    const outputs = storedColumns(this.shape).map((name) => {
      const type = this.conversion?.oldTypes.get(this.shape.types?.[this.shape.columns.indexOf(name)] ?? "");
      return `${fromText(this.#text(name, version), type ?? "text", this.isSameTable)} AS ${quoted(name)}`;
    });
    return `(SELECT ${outputs.join(", ")}) ${this.target.alias}`;
  }

  /** A sequence's next value cannot be foreseen, and asking for it would use it up. */
  #lacking({ name, filledBy, type, collate }: TargetColumn): string {
    const table = ownRowsOf(this.target).toQuery().text;
    if (this.shape.update?.hasKey && this.ownColumns.length > 0)
      return `(SELECT pgdrain_now.${quoted(name)} FROM ${table} pgdrain_now WHERE ${this.isSameRow("pgdrain_now")} LIMIT 1)`;
    return `(${filledBy?.includes("nextval(") ? null : filledBy})::${type}${collate}`;
  }
}
