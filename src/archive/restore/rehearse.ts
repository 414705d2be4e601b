import { isDeepStrictEqual } from "node:util";
import type { DatabaseError } from "pg";
import type { Connection } from "../../db/connection.ts";
import { sqlState } from "../../db/errors.ts";
import { raw, sql } from "../../db/sql.ts";
import { asWarning, type Finding, finding } from "../../findings/catalogue.ts";
import { movesIn } from "../check/duplicates.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { readsOtherRows } from "../rows/target.ts";
import { failedTriggers } from "./failure.ts";
import { inStatements, writesOf } from "./replay.ts";

// The server is the judge of whether rows fit: each batch is written and rolled back. Its parents are not back yet, so
// the statement ends in an error of our own. That comes after all the checks on a row, and before any foreign key's.

const END = "pgdrain.rehearsal_passed_";
const hasPassed = (error: unknown): boolean => sqlState(error) === "42704" && String(error).includes(END);

/** Each statement leaves an error in the server's log, and the time to plan one grows faster than its tables. */
const TABLES_A_STATEMENT = 32;

/** `updates` has the updated rows of the whole restore. */
export async function rehearseBatch(
  tx: Connection,
  batch: readonly ArchivedRows[],
  updates: readonly ArchivedRows[],
): Promise<Finding[]> {
  const attempt = async (group: readonly ArchivedRows[]): Promise<DatabaseError | undefined> => {
    const write = (): Promise<unknown> => {
      const { writes, counts } = writesOf(tx, group);
      return tx.rows(sql`${writes} SELECT current_setting(${raw(`'${END}'`)} || ${counts}::text)`);
    };
    const outcome = await tx.rehearse(write);
    return hasPassed(outcome) ? undefined : (outcome as DatabaseError);
  };
  const targets = [...new Set(batch.map(({ target }) => target))];
  const turns = new Map(targets.map((target, i) => [target, Math.floor(i / TABLES_A_STATEMENT)]));
  const findings: Finding[] = [];
  for (const group of inStatements(batch, ({ target }) => turns.get(target) ?? 0)) {
    const together = await attempt(group);
    if (!together) continue;
    const failures: [DatabaseError, ArchivedRows][] = [];
    for (const rows of group) {
      const error = await attempt([rows]);
      if (error) failures.push([error, rows]);
    }
    // Two parts can clash with each other.
    const named = group.find(({ shape }) => shape.label === `${together.schema}.${together.table}`) ?? group[0];
    for (const [error, rows] of failures.length > 0 ? failures : [[together, named as ArchivedRows] as const]) {
      const others = updates.filter(
        ({ target, shape }) => target === rows.target && !isDeepStrictEqual(shape, rows.shape),
      );
      findings.push(findingFor(error, rows, others));
    }
  }
  return findings;
}

/** A trigger or function may need rows that are not back yet, and a row may need one of `updates` undone first. */
function findingFor(error: DatabaseError, rows: ArchivedRows, updates: readonly ArchivedRows[]): Finding {
  const { code: state = "", constraint, column, where: context } = error;
  const { shape, target } = rows;
  const table = shape.label;
  if (readsOtherRows(target) && context)
    return finding("not_rehearsed", { table, state, triggers: failedTriggers(error, [rows]) });
  if (state === "23505" || state === "23P01") {
    const index = target.uniqueIndexes.find(({ name }) => name === constraint);
    const found = finding("key_taken", { table, constraint });
    return index && !shape.update && updates.some((each) => movesIn(each, index)) ? asWarning(found) : found;
  }
  if (state === "42501") return finding("missing_privilege", { table });
  if (state === "23514" && !constraint) return finding("partition_gone", { table });
  if (!state.startsWith("23")) return finding("type_changed", { table, state });
  const found = finding("check_fails", { table, constraint: constraint ?? `NOT NULL on ${column ?? error.dataType}` });
  const readsOthers =
    target.triggers.some(({ isBefore }) => isBefore) || target.readingChecks.includes(constraint ?? "");
  return (shape.update && updates.length > 0) || readsOthers ? asWarning(found) : found;
}
