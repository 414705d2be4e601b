import type { Connection } from "../db/connection.ts";
import { usageError } from "../errors.ts";
import { setSetting } from "./detach.ts";
import type { Graph } from "./graph.ts";
import type { LoadedRules } from "./load-rules.ts";
import { type Reading, readingOf } from "./reads.ts";
import { CONSTANT } from "./set.ts";
import { overlaps } from "./tables.ts";
import type { ForeignKey, Source, Table } from "./types.ts";

// SQL in a setting is worked out when its row has its turn. By then a drain may have changed what it reads.

/** Refuses SQL that would find other rows in a batch than before the drain. `setting` is that of the root's tombstone. */
export async function requireReadsInTime(
  tx: Connection,
  graph: Graph,
  rules: LoadedRules,
  setting: string,
): Promise<void> {
  const { root, foreignKeys, doomed } = graph;
  const reaches = (upper: Table, lower: Table): boolean => graph.below(upper).doomed.has(lower);
  const goesBefore = (table: Table, { physicalTables }: Source): boolean =>
    doomed.has(table) && !physicalTables.some((own) => reaches(table, own));
  const refuse = (subject: string, reading: Reading, remedy: string, isGone: (table: Table) => boolean): void => {
    const table = reading.tables.find(isGone);
    if (table) throw usageError("invalid_config", `${subject} ${reading.describe(table)}, whose rows may be ${remedy}`);
  };

  // A held row is checked before any row below it goes, so its condition may read its own children too.
  for (const { source, where } of rules.heldRows) {
    if (!source.physicalTables.some((physical) => doomed.has(physical))) continue;
    const isOtherWayIn = ({ role, parent }: ForeignKey): boolean => role === "cascade" && !overlaps(parent, source);
    const isGone = (table: Table): boolean =>
      goesBefore(table, source) && graph.foreignKeysFrom(table).some(isOtherWayIn);
    const remedy = "gone when it is checked. List that table's reference in protect instead.";
    refuse(`protect: the where of ${source.table.label}`, await readingOf(tx, graph, source, where), remedy, isGone);
  }

  // Only the rows above a link's own are sure to be there still.
  for (const { id, label, child, parent, where } of rules.allForeignKeys) {
    if (where === undefined || !foreignKeys.some((key) => key.id === id)) continue;
    const isGone = (table: Table): boolean => goesBefore(table, child) && !parent.physicalTables.includes(table);
    const remedy = "gone when it is checked. Link to that table instead.";
    refuse(`links: the where of ${label}`, await readingOf(tx, graph, child, where), remedy, isGone);
  }

  // For a `set`, only the parent and the rows above it are sure to be as they were.
  const tombstone = { child: root, parent: root, set: root.table.tombstone };
  for (const { child, parent, set = [], ...key } of [tombstone, ...foreignKeys]) {
    const comesLater = (table: Table): boolean =>
      parent.physicalTables.some((own) => own === table || (reaches(table, own) && !reaches(own, table)));
    for (const { column, value, stored = value } of set.filter((each) => !CONSTANT.test(each.value))) {
      const reading = await readingOf(tx, graph, child, stored);
      const isRead = ({ setColumns }: ForeignKey): boolean =>
        setColumns.some(({ name }) => reading.mayReadColumn(name));
      const isGone = (table: Table): boolean =>
        (doomed.has(table) || graph.foreignKeysFrom(table).some(isRead)) && !comesLater(table);
      const remedy = `gone or detached by then. Copy the value to a column of ${parent.table.label} first, and read it there.`;
      refuse(`${"label" in key ? setSetting(key) : setting}.${column.name}: it`, reading, remedy, isGone);
    }
  }
}
