import pg from "pg";
import { failedStatements, messageOf } from "../db/errors.ts";
import type { Graph } from "./graph.ts";
import type { Table, Trigger } from "./types.ts";

/** The trigger that raised an error. */
export interface Culprit {
  readonly trigger: Trigger;
  /** Several only if they share its function, and nothing tells them apart. */
  readonly tables: readonly Table[];
}

/** An error's context names functions and the statements that called them, innermost first, and never a trigger. */
export function findCulprit(error: unknown, graph: Graph): Culprit | undefined {
  const context = (error as { where?: string }).where ?? "";
  const statement = failedStatements.get(error as object) ?? "";
  const isUpdate = /^\s*(WITH \w+ AS \()?UPDATE/.test(statement);
  const suspects = [...graph.tables].flatMap((table) =>
    table.triggers.flatMap((trigger) => {
      const isCalled = new RegExp(`(^|[\\s.])${trigger.functionName.replace(/\W/g, "\\$&")}\\(\\)`, "m");
      const depth = context.search(isCalled);
      if (depth < 0) return [];
      const isCaller = [table.alias, pg.escapeIdentifier(table.alias)].some((name) =>
        new RegExp(`[ .]${name.replace(/\W/g, "\\$&")}( |$)`, "m").test(context.slice(depth)),
      );
      const clues = [isCaller, statement.includes(`${table.sqlName} `), isUpdate ? trigger.onUpdate : trigger.onDelete];
      return [{ table, trigger, rank: depth * 8 - clues.reduce((sum, clue) => 2 * sum + Number(clue), 0) }];
    }),
  );
  const best = Math.min(...suspects.map(({ rank }) => rank));
  const likeliest = suspects.filter(({ rank }) => rank === best);
  return likeliest[0] && { trigger: likeliest[0].trigger, tables: likeliest.map(({ table }) => table) };
}

/** The server's message, with the trigger and its table if one raised it. */
export function describeRejection(error: unknown, graph: Graph): string {
  const culprit = findCulprit(error, graph);
  const tables = [...new Set(culprit?.tables.map(({ label }) => label))].join(" or ");
  return culprit ? `trigger ${culprit.trigger.sqlName} on ${tables} says: ${messageOf(error)}` : messageOf(error);
}
