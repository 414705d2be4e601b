import type { Edge, Graph } from "../catalog/graph.ts";
import { createIndexStatement, isIndexed } from "../catalog/indexes.ts";
import type { Schema } from "../catalog/load.ts";
import { firedTriggers, readTriggerFacts, summarizeTrigger, type TableTrigger } from "../catalog/read-triggers.ts";
import { isAccepted } from "../catalog/settings.ts";
import { ownRows, withPartitionedParents } from "../catalog/tables.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import { raw, sql } from "../db/sql.ts";
import { type Finding, type FindingCode, finding } from "../findings/catalogue.ts";
import { inTable } from "../rows/select.ts";
import { deleteOrBlank, updateStatement } from "../rows/write.ts";
import { detachedFindings } from "./detached.ts";
import { heldBackFindings } from "./fast-cascade.ts";
import { accessFindings } from "./grants.ts";
import { placeholderFindings } from "./placeholders.ts";
import { extensionFindings, readServer, roleFindings } from "./server.ts";
import { unarchivedFindings } from "./unarchived.ts";

const OBSTACLES: readonly FindingCode[] = [
  "missing_grant",
  "row_security",
  "rule",
  "foreign_table",
  "replica_session",
  "compressed_chunks",
  "citus_table",
  "no_placeholder",
];

/** Whether the rows can be read and their changes rehearsed, given what the catalog showed. */
export function canReadRows(schemaFindings: readonly Finding[]): boolean {
  return !schemaFindings.some(({ code }) => OBSTACLES.includes(code));
}

/** The findings that hold whichever row is drained. Reads only the catalog, and the placeholders of `detach`. */
export function schemaFindings(db: Database, schema: Schema): Promise<Finding[]> {
  const { graph } = schema;
  return db.read(async (tx) => {
    const server = await readServer(tx);
    const findings = [
      ...(server.tracksCounts ? [] : [finding("track_counts_off")]),
      ...(await roleFindings(tx, schema, server)),
      ...(await extensionFindings(tx, schema, server)),
      ...(await triggerFindings(tx, schema)),
      ...ruleFindings(graph),
      ...foreignTableFindings(graph),
      ...(await detachedFindings(tx, graph)),
      ...(await accessFindings(tx, graph)),
      ...(server.publishes ? await replicaIdentityFindings(tx, graph) : []),
      ...(await largeObjectFindings(tx, graph)),
      ...indexFindings(graph.foreignKeys),
    ];
    return canReadRows(findings) ? [...findings, ...(await placeholderFindings(tx, graph, []))] : findings;
  });
}

/** The same with the advice that `plan` and `doctor` add. It waits for a locked table. */
export async function tableFindings(db: Database, schema: Schema): Promise<Finding[]> {
  return [
    ...(await outwaitLocks(() => schemaFindings(db, schema))),
    ...(schema.parentSettings?.archive ? await unarchivedFindings(db, schema.graph) : []),
    ...(schema.isFast ? heldBackFindings(schema.graph) : []),
  ];
}

async function triggerFindings(tx: Connection, { graph, allowedTriggers }: Schema): Promise<Finding[]> {
  const triggers = firedTriggers(graph).filter((each) => !isAccepted(allowedTriggers, each));
  return (await readTriggerFacts(tx, graph, triggers)).map((facts, i) => {
    const { table, trigger, isOnParent } = triggers[i] as TableTrigger;
    const names = { table: table.sqlName, name: trigger.sqlName, entry: facts.name };
    return finding("trigger_not_accepted", { ...names, isOnParent, summary: summarizeTrigger(facts) });
  });
}

/** Columns of type `oid` or `lo` whose objects no trigger unlinks. A hook that gets the column is trusted to. */
async function largeObjectFindings(tx: Connection, graph: Graph): Promise<Finding[]> {
  const holders = [...graph.doomed].flatMap((physical) => {
    const hooked = graph.hooksOn(physical).flatMap(({ columns }) => columns.map(({ name }) => name));
    const columns = physical.columns.filter(
      ({ name, type }) => /^(oid|oid\[]|lo\[])$/.test(type) && !hooked.includes(name),
    );
    return columns.map(({ name }) => ({ table: physical.label, name }));
  });
  const triggers = firedTriggers(graph).filter(({ table }) => holders.some((holder) => holder.table === table.label));
  const unlinking = (await readTriggerFacts(tx, graph, triggers)).filter(({ source }) =>
    /lo_(unlink|manage)/i.test(source),
  );
  const left = holders.filter(
    ({ table, name }) => !unlinking.some((each) => each.table === table && each.source.includes(name)),
  );
  return [...new Set(left.map(({ table, name }) => `${table}.${name}`))].map((column) =>
    finding("large_objects", { column }),
  );
}

/** Where SET NULL, SET DEFAULT or `detach` writes. */
function updatedEdges({ foreignKeys }: Graph): Edge[] {
  return foreignKeys
    .filter(({ setColumns }) => setColumns.length > 0)
    .flatMap((foreignKey) => foreignKey.child.physicalTables.map((physical) => ({ foreignKey, physical })));
}

function ruleFindings(graph: Graph): Finding[] {
  const blanked = [...graph.doomed].filter(({ tombstone }) => tombstone);
  const updated = [...blanked, ...updatedEdges(graph).map(({ physical }) => physical)];
  const written = { DELETE: withPartitionedParents(graph.doomed), UPDATE: withPartitionedParents(updated) };
  return [...graph.tables].flatMap((table) =>
    table.rules
      .filter(({ event }) => written[event].has(table))
      .map(({ sqlName, event }) => finding("rule", { table: table.sqlName, name: sqlName, event })),
  );
}

function foreignTableFindings(graph: Graph): Finding[] {
  return [...graph.tables]
    .filter(({ kind }) => kind === "foreign")
    .map(({ sqlName }) => finding("foreign_table", { table: sqlName }));
}

/** Their locks last until the rehearsal ends. */
const TABLES_AT_ONCE = 100;

/** EXPLAIN makes the server check a published table's replica identity, and changes nothing. */
async function replicaIdentityFindings(tx: Connection, graph: Graph): Promise<Finding[]> {
  const none = raw("ctid = '(0,0)'");
  const writes = [
    ...[...graph.doomed].map((physical) => ({
      physical,
      statement: deleteOrBlank({ source: physical.tombstone ? graph.root : ownRows(physical), physical, where: none }),
    })),
    ...updatedEdges(graph).map(({ foreignKey, physical }) => ({
      physical,
      statement: updateStatement(inTable(physical, none), [foreignKey]),
    })),
  ];
  const findings = new Map<Table, Finding>();
  // One round trip for each objection, and one for all the rest.
  while (writes.length > 0) {
    const outcome = await tx.rehearse(() => {
      for (const { statement } of writes.slice(0, TABLES_AT_ONCE))
        tx.queue(sql`EXPLAIN ${statement}`, () => writes.shift());
      return tx.flush();
    });
    const physical = outcome instanceof Error && writes.shift()?.physical;
    if (!physical || !["55000", "42P10"].includes(sqlState(outcome) ?? "")) continue;
    findings.set(physical, finding("replica_identity", { table: physical.sqlName, cause: messageOf(outcome) }));
  }
  return [...findings.values()];
}

export function indexFindings(foreignKeys: readonly ForeignKey[]): Finding[] {
  return foreignKeys.flatMap((foreignKey): Finding[] => {
    const physicalTables = foreignKey.child.physicalTables.filter((physical) => !isIndexed(foreignKey, physical));
    if (physicalTables.length === 0) return [];
    const columns = foreignKey.pairs.map((pair) => pair.child);
    const statements = physicalTables.map((physical) => createIndexStatement(physical, columns));
    return [finding("missing_index", { key: foreignKey.label, parent: foreignKey.parent.table.label, statements })];
  });
}
