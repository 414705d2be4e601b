import type { Graph } from "../catalog/graph.ts";
import { firedTriggers, readTriggerFacts } from "../catalog/read-triggers.ts";
import type { Database } from "../db/database.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { keyBesides } from "../rows/records.ts";

/** A restore finds an updated row without a key by its values, so the update must be one whose outcome is known. */
function keylessFindings(graph: Graph): Finding[] {
  const causes = new Map<string, "triggers" | "foreignKeys">();
  for (const physical of graph.tables) {
    const setting = graph.foreignKeysFrom(physical).filter(({ setColumns }) => setColumns.length > 0);
    const set = setting.flatMap(({ setColumns }) => setColumns);
    if (set.length === 0 || keyBesides(physical, set)) continue;
    const triggers = [physical, ...physical.partitionOf].flatMap((table) => table.triggers);
    if (setting.length > 1) causes.set(physical.label, "foreignKeys");
    else if (triggers.some(({ onUpdate }) => onUpdate)) causes.set(physical.label, "triggers");
  }
  return [...causes].map(([table, cause]) => finding("archive_needs_key", { table, cause }));
}

/** For work with an archive: tables that need a key, and DELETE triggers whose code deletes rows too. The second form is MERGE's. */
export async function unarchivedFindings(db: Database, graph: Graph): Promise<Finding[]> {
  const triggers = firedTriggers(graph);
  const facts = triggers.length > 0 ? await db.read((tx) => readTriggerFacts(tx, graph, triggers)) : [];
  const deleting = facts.filter(({ source }) => /\b(delete\s+from|then\s+delete)\b/i.test(source));
  return [...keylessFindings(graph), ...deleting.map(({ name }) => finding("not_archived", { trigger: name }))];
}
