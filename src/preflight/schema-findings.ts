import type { Graph } from "../catalog/graph.ts";
import { createIndexStatement, isIndexed } from "../catalog/indexes.ts";
import type { Schema } from "../catalog/load.ts";
import { withPartitionedParents } from "../catalog/tables.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import { raw, sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import { inTable } from "../rows/select.ts";
import { deleteStatement, updateStatement } from "../rows/write.ts";
import { extensionFindings } from "./extensions.ts";
import { accessFindings } from "./grants.ts";
import { placeholderFindings } from "./placeholders.ts";
import { canReadRows } from "./preflight.ts";
import { roleFindings } from "./replication-role.ts";

export const TRACK_COUNTS_OFF: Finding = {
  code: "track_counts_off",
  severity: "error",
  problem: "track_counts is off, so the rows that a batch changes cannot be counted or bounded.",
  remedy: "SET track_counts = on for the server, this database and this role.",
};

/** The findings that hold whichever row is drained. Reads only the catalog, and the placeholders of `detach`. */
export function schemaFindings(db: Database, schema: Schema): Promise<Finding[]> {
  const { graph } = schema;
  return db.read(async (tx) => {
    const findings = [
      ...((await tx.value(raw("SHOW track_counts"))) === "on" ? [] : [TRACK_COUNTS_OFF]),
      ...(await roleFindings(tx, schema)),
      ...(await extensionFindings(tx, graph)),
      ...triggerFindings(schema),
      ...ruleFindings(graph),
      ...foreignTableFindings(graph),
      ...(await accessFindings(tx, graph)),
      ...(await replicaIdentityFindings(tx, graph)),
      ...indexFindings(graph.foreignKeys),
    ];
    return canReadRows(findings) ? [...findings, ...(await placeholderFindings(tx, graph, []))] : findings;
  });
}

function triggerFindings({ graph, acceptsTrigger }: Schema): Finding[] {
  const parentTables = withPartitionedParents(graph.root.physicalTables);
  return [...withPartitionedParents(graph.doomed)].flatMap((table) =>
    table.triggers
      .filter(
        (trigger) => trigger.onDelete && !trigger.isCopy && !acceptsTrigger(table, trigger, parentTables.has(table)),
      )
      .map((trigger): Finding => {
        const entry = JSON.stringify(`${table.settingName}.${trigger.sqlName}`);
        const risk = parentTables.has(table)
          ? "would fire after the rows below have gone, too late to veto or to read them"
          : "would see ancestors that one DELETE has already removed, and could leave another state";
        return {
          code: "trigger_not_accepted",
          severity: "error",
          problem: `DELETE trigger ${trigger.sqlName} on ${table.sqlName} ${risk}.`,
          remedy: `If that is harmless, accept it with "allowTriggers": [${entry}].`,
        };
      }),
  );
}

function ruleFindings(graph: Graph): Finding[] {
  const updated = graph.foreignKeys.flatMap((foreignKey) =>
    foreignKey.setColumns.length > 0 ? foreignKey.child.physicalTables : [],
  );
  const written = { DELETE: withPartitionedParents(graph.doomed), UPDATE: withPartitionedParents(updated) };
  return [...graph.tables].flatMap((table) =>
    table.rules
      .filter(({ event }) => written[event].has(table))
      .map(
        ({ sqlName, event }): Finding => ({
          code: "rule",
          severity: "error",
          problem: `Rule ${sqlName} rewrites each ${event} on ${table.sqlName}, so batches would not do what a cascade does.`,
          remedy: `Replace it with a trigger, or: ALTER TABLE ${table.sqlName} DISABLE RULE ${sqlName};`,
        }),
      ),
  );
}

function foreignTableFindings(graph: Graph): Finding[] {
  return [...graph.tables]
    .filter(({ kind }) => kind === "foreign")
    .map((table) => ({
      code: "foreign_table",
      severity: "error",
      problem: `${table.sqlName} is a foreign table, whose rows cannot be locked or counted here.`,
      remedy: "Detach it, or name the local tables one by one in the configuration.",
    }));
}

/** Their locks last until the rehearsal ends. */
const TABLES_AT_ONCE = 100;

/** EXPLAIN makes the server check a published table's replica identity, and changes nothing. */
async function replicaIdentityFindings(tx: Connection, graph: Graph): Promise<Finding[]> {
  if (!(await tx.value(raw("SELECT 1 FROM pg_publication LIMIT 1")))) return [];
  const none = raw("ctid = '(0,0)'");
  const writes = [
    ...[...graph.doomed].map((physical) => ({ physical, statement: deleteStatement(inTable(physical, none)) })),
    ...graph.foreignKeys
      .filter((foreignKey) => foreignKey.setColumns.length > 0)
      .flatMap((foreignKey) =>
        foreignKey.child.physicalTables.map((physical) => ({
          physical,
          statement: updateStatement(inTable(physical, none), [foreignKey]),
        })),
      ),
  ];
  const findings = new Map<Table, Finding>();
  // One round trip for each objection, and one for all the rest.
  for (let passed = 0; passed < writes.length; passed++) {
    const outcome = await tx.rehearse(() => {
      for (const { statement } of writes.slice(passed, passed + TABLES_AT_ONCE))
        tx.queue(sql`EXPLAIN ${statement}`, () => passed++);
      return tx.flush();
    });
    const physical = writes[outcome instanceof Error ? passed : --passed]?.physical as Table;
    if (!["55000", "42P10"].includes(sqlState(outcome) ?? "")) continue;
    findings.set(physical, {
      code: "replica_identity",
      severity: "error",
      problem: `${physical.sqlName} is published, and the server objects: ${messageOf(outcome)}.`,
      remedy: `Give it a primary key, or: ALTER TABLE ${physical.sqlName} REPLICA IDENTITY FULL;`,
    });
  }
  return [...findings.values()];
}

export function indexFindings(foreignKeys: readonly ForeignKey[]): Finding[] {
  return foreignKeys.flatMap((foreignKey): Finding[] => {
    const physicalTables = foreignKey.child.physicalTables.filter((physical) => !isIndexed(foreignKey, physical));
    if (physicalTables.length === 0) return [];
    const problem = `${foreignKey.label} has no usable index, so each row deleted from ${foreignKey.parent.table.label} scans its table.`;
    const remedy = physicalTables
      .map((physical) =>
        createIndexStatement(
          physical,
          foreignKey.pairs.map((pair) => pair.child),
        ),
      )
      .join(" ");
    return [{ code: "missing_index", severity: "warning", key: foreignKey.label, problem, remedy }];
  });
}
