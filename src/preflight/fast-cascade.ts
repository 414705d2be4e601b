import type { Graph } from "../catalog/graph.ts";
import { whyOrigin } from "../catalog/replica-role.ts";
import type { Table } from "../catalog/types.ts";
import { type Finding, finding } from "../findings/catalogue.ts";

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
      const foreignKeys = graph.foreignKeysTo(physical).filter(({ origin, isLink }) => !isLink && origin !== "hold");
      return queries + (rowsByTable[physical.label] ?? 0) * foreignKeys.length;
    }, 0);
  const fast = tables.filter((physical) => whyOrigin(physical).length === 0 && !graph.reachesTrigger(physical));
  return { total: sum(tables), savedByFastCascade: sum(fast) };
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
      return finding("fast_cascade_held_back", {
        tables: `${physical.label}${graph.triggeredParents.has(physical) ? " and the tables above it" : ""}`,
        obstacles: [...new Set(names)],
        queries: graph.foreignKeysTo(physical).length,
        statements: obstacles.every(({ table, trigger }) => table.canSwitchBack && trigger && !trigger.isBefore)
          ? statements
          : undefined,
      });
    });
}
