import type { Graph } from "../catalog/graph.ts";
import { createIndexStatement, isIndexed } from "../catalog/indexes.ts";
import type { Schema } from "../catalog/load.ts";
import { withPartitionedParents } from "../catalog/tables.ts";
import type { Key, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import { raw, sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import { inLeaf } from "../rows/select.ts";
import { deleteStatement, updateStatement } from "../rows/write.ts";
import { accessFindings } from "./grants.ts";

export const TRACK_COUNTS_OFF: Finding = {
  code: "track_counts_off",
  severity: "error",
  problem: "track_counts is off, so the rows that a batch changes cannot be counted or bounded.",
  remedy: "SET track_counts = on for the server, this database and this role.",
};

/** The findings that hold whichever row is drained. Reads only the catalog. */
export function schemaFindings(db: Database, schema: Schema): Promise<Finding[]> {
  const { graph } = schema;
  return db.read(async (tx) => [
    ...((await tx.value(raw("SHOW track_counts"))) === "on" ? [] : [TRACK_COUNTS_OFF]),
    ...triggerFindings(schema),
    ...ruleFindings(graph),
    ...foreignTableFindings(graph),
    ...(await accessFindings(tx, graph)),
    ...(await replicaIdentityFindings(tx, graph)),
    ...indexFindings(graph.keys),
  ]);
}

function triggerFindings({ graph, acceptsTrigger }: Schema): Finding[] {
  const parentTables = withPartitionedParents(graph.root.leaves);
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
  const updated = graph.keys.flatMap((key) => (key.setColumns.length > 0 ? key.child.leaves : []));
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

/** EXPLAIN makes the server check a published table's replica identity, and changes nothing. */
async function replicaIdentityFindings(tx: Connection, graph: Graph): Promise<Finding[]> {
  if (!(await tx.value(raw("SELECT 1 FROM pg_publication LIMIT 1")))) return [];
  const none = raw("ctid = '(0,0)'");
  const writes = [
    ...[...graph.doomed].map((leaf) => ({ leaf, statement: deleteStatement(inLeaf(leaf, none)) })),
    ...graph.keys
      .filter((key) => key.setColumns.length > 0)
      .flatMap((key) =>
        key.child.leaves.map((leaf) => ({ leaf, statement: updateStatement(inLeaf(leaf, none), [key]) })),
      ),
  ];
  const findings = new Map<Table, Finding>();
  for (const { leaf, statement } of writes) {
    const outcome = await tx.rehearse(() => tx.rows(sql`EXPLAIN ${statement}`));
    if (!["55000", "42P10"].includes(sqlState(outcome) ?? "")) continue;
    findings.set(leaf, {
      code: "replica_identity",
      severity: "error",
      problem: `${leaf.sqlName} is published, and the server objects: ${messageOf(outcome)}.`,
      remedy: `Give it a primary key, or: ALTER TABLE ${leaf.sqlName} REPLICA IDENTITY FULL;`,
    });
  }
  return [...findings.values()];
}

export function indexFindings(keys: readonly Key[]): Finding[] {
  return keys.flatMap((key): Finding[] => {
    const leaves = key.child.leaves.filter((leaf) => !isIndexed(key, leaf));
    if (leaves.length === 0) return [];
    const problem = `${key.label} has no usable index, so each row deleted from ${key.parent.table.label} scans its table.`;
    const remedy = leaves
      .map((leaf) =>
        createIndexStatement(
          leaf,
          key.pairs.map((pair) => pair.child),
        ),
      )
      .join(" ");
    return [{ code: "missing_index", severity: "warning", key: key.label, problem, remedy }];
  });
}
