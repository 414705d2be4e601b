import type { Graph } from "../catalog/graph.ts";
import { firedTriggers, readTriggerFacts } from "../catalog/read-triggers.ts";
import type { Database } from "../db/database.ts";
import { type Finding, finding } from "../findings/catalogue.ts";

/** For work with an archive: the DELETE triggers whose code deletes rows too. The second form is MERGE's. */
export async function unarchivedFindings(db: Database, graph: Graph): Promise<Finding[]> {
  const triggers = firedTriggers(graph);
  const facts = triggers.length > 0 ? await db.read((tx) => readTriggerFacts(tx, graph, triggers)) : [];
  const deleting = facts.filter(({ source }) => /\b(delete\s+from|then\s+delete)\b/i.test(source));
  return deleting.map(({ name }) => finding("not_archived", { trigger: name }));
}
