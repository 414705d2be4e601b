import type { Config } from "../config/schema.ts";

export interface Column {
  readonly name: string;
  readonly sqlName: string;
  /** The type without a domain or a length, so that a cast to it cuts nothing off. */
  readonly type: string;
  /** The server's `typcategory`, such as `N` for any number. */
  readonly typeCategory: string;
  readonly notNull: boolean;
  readonly collation: { readonly sqlName: string; readonly isDeterministic: boolean } | null;
  /** Something besides its own foreign key could object to a change of this column. */
  readonly isConstrained: boolean;
  readonly isPartitionKey: boolean;
  /** The expression of a generated column. */
  readonly generatedAs: string | null;
  readonly isVirtual?: boolean;
  /** For a column of a unique key. */
  readonly equality?: Equality;
}

/** How an index tells values apart, which can be stricter than the column's own `=`. */
export interface Equality {
  readonly operator: string;
  /** null where it is the column's own. */
  readonly collation: string | null;
}

export interface Index {
  /** null stands for an expression, unless that is a virtual column's. */
  readonly columns: readonly (string | null)[];
  /** One for each column; empty unless the index is unique. */
  readonly equalities: readonly Equality[];
  readonly isUnique: boolean;
  readonly isPrimary: boolean;
  readonly predicate: string | null;
}

export interface Trigger {
  readonly name: string;
  readonly sqlName: string;
  readonly onDelete: boolean;
  readonly onInsert: boolean;
  readonly onUpdate: boolean;
  readonly perRow: boolean;
  readonly isBefore: boolean;
  /** It fires as `replica` too. */
  readonly isAlways: boolean;
  /** Without its schema, as an error's context ends in it. */
  readonly functionName: string;
  /** It sees the rows, and its source has a RAISE or ASSERT or is not PL/pgSQL. */
  readonly mayRejectRow: boolean;
  /** A partition's copy of a trigger that its parent declares. */
  readonly isCopy: boolean;
}

/** One item of a SET list. */
export interface Assignment {
  readonly column: Column;
  /** SQL over the row, or DEFAULT. */
  readonly value: string;
  /** SQL for what the column would then hold. */
  readonly stored?: string;
}

export interface Table {
  readonly oid: string;
  /** Changes when the table is rewritten, and its rows get other ctids. */
  readonly filenode: string;
  /** `schema.table`, unquoted. A partition goes by its root's. */
  readonly label: string;
  readonly sqlName: string;
  /** What a setting would call it. */
  readonly settingName: string;
  /** The bare name, quoted: what a `where` calls the row. */
  readonly alias: string;
  readonly kind: "plain" | "partitioned" | "foreign";
  readonly columns: readonly Column[];
  /** The primary key comes first. */
  readonly indexes: readonly Index[];
  readonly triggers: readonly Trigger[];
  readonly rules: readonly { readonly sqlName: string; readonly event: "DELETE" | "UPDATE" }[];
  /** A trigger or rule would act on a DELETE as `replica` that should not: see `whyOrigin`. */
  readonly actsAsReplica: boolean;
  /** A DELETE as `replica` can switch back to `origin` before its AFTER triggers fire. That takes set_config. */
  readonly canSwitchBack?: boolean;
  /** A concurrent DETACH has hidden one of its partitions from queries and from cascades, and is not finalized. */
  readonly hasPendingDetach: boolean;
  /** The UPDATE that stands in for the DELETE of its rows: see tombstone.ts. */
  readonly tombstone?: readonly Assignment[];
  /** Partitions, or tables that inherit from this one. */
  readonly heirs: readonly Table[];
  /** The partitioned tables above this one, nearest first. */
  readonly partitionOf: readonly Table[];
}

/** A table as a statement names it, with the tables that hold its rows. */
export interface Source {
  readonly table: Table;
  readonly only: boolean;
  /** What a `where` calls the row, if not by this table's name. */
  readonly alias?: string;
  readonly physicalTables: readonly Table[];
}

/** One column of a foreign key, and how the server compares it. */
export interface ColumnPair {
  readonly child: Column;
  readonly parent: Column;
  readonly childType: string;
  readonly parentType: string;
  readonly operator: string;
}

/**
 * What a foreign key means for the row that holds it, when the row that it points at goes.
 * `cascade`: it goes too. `protect`: it must go first. `clear`: it is updated, and nothing can object.
 * `rewrite`: it is updated, which could fail, fire a trigger or cut another key; so if it is doomed, it goes first.
 */
export type ForeignKeyRole = "cascade" | "protect" | "clear" | "rewrite";

/** A foreign key, or a configured link. */
export interface ForeignKey {
  /** `schema.table.column`, with commas between the columns of a composite key. */
  readonly label: string;
  /** Tells it from another on the same columns. */
  readonly id: string;
  readonly child: Source;
  readonly parent: Source;
  readonly pairs: readonly ColumnPair[];
  /** Who carries out the action: the server, or pg-drain because of the configuration. For `hold`, see protect.ts. */
  readonly origin: "server" | "follow" | "detach" | "link" | "protect" | "hold";
  /** The server knows nothing of it, whichever rule it has. */
  readonly isLink?: boolean;
  /** `detach`: pg-drain updates the rows that stay, before the row that they point at goes. */
  readonly action: "CASCADE" | "SET NULL" | "SET DEFAULT" | "RESTRICT" | "NO ACTION" | "detach";
  readonly role: ForeignKeyRole;
  readonly isDeferred: boolean;
  /** The columns that SET NULL, SET DEFAULT or `detach` changes. */
  readonly setColumns: readonly Column[];
  /** Those of them that `detach` gives SQL for. They come last. */
  readonly set?: readonly Assignment[];
  /** What `detach` sets the others to instead of NULL, as quoted literals. */
  readonly placeholder?: readonly string[];
  readonly where?: string;
  /** Where it stands for held rows that the `set` of another reference would blank: that one's id, and the hold's `where`. */
  readonly unblankable?: { readonly by: string; readonly where?: string };
  /** The action's trigger, by the oid of the parent's physical table. The server fires a row's triggers in order of name. */
  readonly triggerNames: ReadonlyMap<string, string>;
}

export interface Hook extends Omit<Config["hooks"][string], "columns"> {
  /** The table as the configuration writes it. */
  readonly name: string;
  /** Where `name` has a pattern: the schema that this one is for. */
  readonly tenant?: { readonly pattern: string; readonly schema: string };
  readonly source: Source;
  readonly columns: readonly Column[];
}
