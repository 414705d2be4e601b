import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { whyOrigin } from "../catalog/replica-role.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw } from "../db/sql.ts";
import type { Finding } from "../errors.ts";

const SESSION = raw(`
  SELECT current_setting('session_replication_role'), quote_ident(current_user), current_setting('server_version_num')::int >= 150000`);

/** Batches must be able to run as `origin`, and with `fastCascade` as `replica`. Managed services differ, so it asks the server. */
export async function roleFindings(tx: Connection, { isFast }: Schema): Promise<Finding[]> {
  const [[setting, role = "", canGrant] = []] = await tx.rows(SESSION);
  if (setting !== "replica" && !isFast) return [];
  const outcome = await tx.rehearse(() => tx.rows(raw("SET LOCAL session_replication_role = origin")));
  if (!(outcome instanceof Error)) return [];
  if (setting === "replica") {
    const problem = `This session has session_replication_role = replica, under which the server enforces no foreign key, and ${role} may not change that.`;
    const remedy = `Take it out of the connection's options, or: ALTER ROLE ${role} SET session_replication_role = origin;`;
    return [{ code: "replica_session", severity: "error", problem, remedy }];
  }
  const problem = `fastCascade sets session_replication_role, which ${role} may not.`;
  const remedy =
    canGrant === "t"
      ? `Turn fastCascade off, or: ${grantStatement(role)}`
      : "Turn fastCascade off: before PostgreSQL 15 it takes a superuser.";
  return [{ code: "fast_cascade_denied", severity: "error", problem, remedy }];
}

/** `role` is quoted already. */
export function grantStatement(role: string): string {
  return `GRANT SET ON PARAMETER session_replication_role TO ${role};`;
}

/** The server runs one query for each deleted row and each foreign key that points at its table. */
export interface KeyQueries {
  readonly total: number;
  /** Those that `fastCascade` does without. */
  readonly savedByFastCascade: number;
}

export function keyQueries(graph: Graph, rowsByTable: Record<string, number>): KeyQueries {
  const tables = [...new Map([...graph.doomed].map((physical) => [physical.label, physical])).values()];
  const sum = (some: Table[]): number =>
    some.reduce((queries, physical) => {
      const foreignKeys = graph.foreignKeysTo(physical).filter(({ origin }) => origin !== "link");
      return queries + (rowsByTable[physical.label] ?? 0) * foreignKeys.length;
    }, 0);
  const fast = tables.filter((physical) => whyOrigin(physical).length === 0 && !graph.reachesTrigger(physical));
  return { total: sum(tables), savedByFastCascade: sum(fast) };
}

export function fellBack(cause: string): Finding {
  const problem = `A batch went through only without fastCascade (${cause}), so the rest of this slice does without it.`;
  const remedy = "The result is the same. Remove that cause to get the speed back.";
  return { code: "fast_cascade_held_back", severity: "warning", problem, remedy };
}

/** The tables whose foreign keys the server still checks row by row under `fastCascade`, those with the most first. */
export function heldBackFindings(graph: Graph): Finding[] {
  const pointedAt = [...graph.doomed].filter(
    (physical) => graph.foreignKeysTo(physical).length > 0 && whyOrigin(physical).length > 0,
  );
  const tables = [...new Map(pointedAt.map((physical) => [physical.label, physical])).values()];
  return tables
    .sort((one, other) => graph.foreignKeysTo(other).length - graph.foreignKeysTo(one).length)
    .map((physical): Finding => {
      const obstacles = whyOrigin(physical).filter(({ trigger }) => !trigger?.isCopy);
      const names = obstacles.map(({ trigger }) =>
        trigger ? `trigger ${trigger.sqlName}` : "a REPLICA trigger or rule",
      );
      const statements = obstacles.map(
        ({ table, trigger }) => `ALTER TABLE ${table.sqlName} ENABLE ALWAYS TRIGGER ${trigger?.sqlName};`,
      );
      const remedy = obstacles.every(({ trigger }) => trigger && !trigger.isBefore)
        ? `${statements.join(" ")} If this database subscribes to that table, a row trigger then fires for replicated DELETEs too.`
        : "Only AFTER triggers that are ENABLE ALWAYS can fire on the fast path.";
      const problem = `fastCascade leaves ${physical.label}${graph.triggeredParents.has(physical) ? " and the tables above it" : ""} to the server, because of ${[...new Set(names)].join(", ")}: each row costs ${graph.foreignKeysTo(physical).length} queries.`;
      return { code: "fast_cascade_held_back", severity: "warning", problem, remedy };
    });
}
