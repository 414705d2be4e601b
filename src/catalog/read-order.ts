import type { Connection } from "../db/connection.ts";
import { usageError } from "../errors.ts";
import { setSetting } from "./detach.ts";
import type { Graph } from "./graph.ts";
import type { LoadedRules } from "./load-rules.ts";
import { type Reading, readingOf } from "./reads.ts";
import { CONSTANT } from "./set.ts";
import { overlaps } from "./tables.ts";
import type { ForeignKey, Source, Table } from "./types.ts";

/** SQL in a setting, which is worked out when a row of `source` has its turn. */
interface Expression {
  readonly source: Source;
  readonly text: string;
  /** What an error calls it, and how that ends. */
  readonly subject: string;
  readonly remedy: string;
  /** Whether what it reads of this table may have changed by then. */
  isTooLate(table: Table, reading: Reading): boolean;
}

/** Refuses SQL that would find other rows in a batch than before the drain. `setting` is that of the root's tombstone. */
export async function requireReadsInTime(
  tx: Connection,
  graph: Graph,
  rules: LoadedRules,
  setting: string,
): Promise<void> {
  const { root, foreignKeys, doomed } = graph;
  const links = foreignKeys.filter(
    (key) => key.isLink && key.where !== undefined && rules.allForeignKeys.includes(key),
  );
  const holds = rules.heldRows.filter(({ source }) => source.physicalTables.some((physical) => doomed.has(physical)));
  const expressions = [
    ...valuesOf(graph, { child: root, parent: root, set: root.table.tombstone }, setting),
    ...holds.map(({ source, where }) => holdCondition(graph, source, where)),
    ...links.map((link) => linkCondition(graph, link)),
    ...foreignKeys.flatMap((foreignKey) => valuesOf(graph, foreignKey, setSetting(foreignKey))),
  ];
  for (const { source, text, subject, remedy, isTooLate } of expressions) {
    const reading = await readingOf(tx, graph, source, text);
    const early = reading.tables.find((table) => isTooLate(table, reading));
    if (early) throw usageError("invalid_config", `${subject} ${reading.describe(early)}, ${remedy}`);
  }
}

/** Whether the table loses rows, and not only after those of `source`. */
function goesBefore(graph: Graph, table: Table, { physicalTables }: Source): boolean {
  return graph.doomed.has(table) && !physicalTables.some((physical) => graph.below(table).doomed.has(physical));
}

/** Only the rows above a link's own are sure to be there still. */
function linkCondition(graph: Graph, { child, parent, where, label }: ForeignKey): Expression {
  return {
    source: child,
    text: where as string,
    subject: `links: the where of ${label}`,
    remedy: "whose rows may be gone when it is checked. Link to that table instead.",
    isTooLate: (table) => goesBefore(graph, table, child) && !parent.physicalTables.includes(table),
  };
}

/** A held row is checked before any row below it goes, so its condition may read its own children too. */
function holdCondition(graph: Graph, source: Source, where: string): Expression {
  const isOtherWayIn = ({ role, parent }: ForeignKey): boolean => role === "cascade" && !overlaps(parent, source);
  return {
    source,
    text: where,
    subject: `protect: the where of ${source.table.label}`,
    remedy: "whose rows may be gone when it is checked. List that table's reference in protect instead.",
    isTooLate: (table) => goesBefore(graph, table, source) && graph.foreignKeysFrom(table).some(isOtherWayIn),
  };
}

/** For a `set`, only `parent` and the rows above it are sure to be as they were. */
function valuesOf(graph: Graph, key: Pick<ForeignKey, "child" | "parent" | "set">, setting: string): Expression[] {
  const { child, parent, set = [] } = key;
  const reaches = (upper: Table, lower: Table): boolean => graph.below(upper).doomed.has(lower);
  const comesLater = (table: Table): boolean =>
    parent.physicalTables.some((own) => own === table || (reaches(table, own) && !reaches(own, table)));
  const changes = (table: Table, { mayReadColumn }: Reading): boolean =>
    graph.doomed.has(table) ||
    graph.foreignKeysFrom(table).some(({ setColumns }) => setColumns.some(({ name }) => mayReadColumn(name)));
  return set
    .filter(({ value }) => !CONSTANT.test(value))
    .map(({ column, value, stored = value }) => ({
      source: child,
      text: stored,
      subject: `${setting}.${column.name}: it`,
      remedy: `whose rows may be gone or detached by then. Copy the value to a column of ${parent.table.label} first, and read it there.`,
      isTooLate: (table, reading) => changes(table, reading) && !comesLater(table),
    }));
}
