import { writesTo } from "../catalog/code.ts";
import type { Graph } from "../catalog/graph.ts";
import { firedTriggers, readTriggerFacts } from "../catalog/read-triggers.ts";
import { withPartitionedParents } from "../catalog/tables.ts";
import type { Database } from "../db/database.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { keyBesides } from "../rows/records.ts";

/** A restore finds an updated row without a key by its values, so the update must be one whose outcome is known. */
function keylessFindings(graph: Graph): Finding[] {
  const causes = new Map<string, "triggers" | "foreignKeys" | "set">();
  for (const physical of graph.tables) {
    const setting = graph.foreignKeysFrom(physical).filter(({ setColumns }) => setColumns.length > 0);
    const blanked = physical.tombstone?.map(({ column }) => column) ?? [];
    const set = [...blanked, ...setting.flatMap(({ setColumns }) => setColumns)];
    if (set.length === 0 || keyBesides(physical, set)) continue;
    const triggers = [physical, ...physical.partitionOf].flatMap((table) => table.triggers);
    if (physical.tombstone || setting.some((each) => each.set)) causes.set(physical.label, "set");
    else if (setting.length > 1) causes.set(physical.label, "foreignKeys");
    else if (triggers.some(({ onUpdate }) => onUpdate)) causes.set(physical.label, "triggers");
  }
  return [...causes].map(([table, cause]) => finding("archive_needs_key", { table, cause }));
}

/** For work with an archive: what the archive will lack, and what its restore will need. */
export async function unarchivedFindings(db: Database, graph: Graph): Promise<Finding[]> {
  const onDelete = firedTriggers(graph);
  const triggers = [...onDelete, ...firedTriggers(graph, "onInsert")];
  const facts = triggers.length > 0 ? await db.read((tx) => readTriggerFacts(tx, graph, triggers)) : [];
  const findings = keylessFindings(graph);
  for (const { name: trigger, source } of facts.slice(0, onDelete.length)) {
    // The first line is the trigger's own definition, which can name TRUNCATE as an event.
    const empties = /\b(drop\s+(table|schema)|truncate(?!'\s*(then|\)|,|or|and)))\b/i.test(source.replace(/^.*/, ""));
    // The second form is MERGE's.
    if (empties || /\b(delete\s+from|then\s+delete)\b/i.test(source))
      findings.push(finding("not_archived", { trigger, empties }));
  }
  for (const { name: trigger, source } of facts.slice(onDelete.length)) {
    const written = [...withPartitionedParents(graph.doomed)].find((table) => writesTo(source, "insert into", table));
    findings.push(finding("restore_needs", { trigger, clashesIn: written?.label }));
  }
  return findings;
}
