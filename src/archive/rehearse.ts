import type { DatabaseError } from "pg";
import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { asWarning, type Finding, finding } from "../findings/catalogue.ts";
import type { Part, Shape } from "../rows/shape.ts";
import { planReplay, writesOf } from "./replay.ts";
import type { Target } from "./target.ts";

// The server is the judge of whether rows fit: each batch is written and rolled back. Its parents are not back yet, so
// the statement ends in an error of our own. That comes after all the checks on a row, and before any foreign key's.

const END = "pgdrain.rehearsal_passed_";
const hasPassed = (error: unknown): boolean => sqlState(error) === "42704" && String(error).includes(END);

/** `all` has the shapes of the whole archive. */
export async function rehearseBatch(tx: Connection, where: Sql, all: readonly Shape[]): Promise<Finding[]> {
  const { groups, targets } = await planReplay(tx, where);
  const attempt = async (parts: readonly Part[]): Promise<DatabaseError | undefined> => {
    const write = (): Promise<unknown> => {
      const { writes, counts } = writesOf(tx, parts, targets, where);
      return tx.rows(sql`${writes} SELECT current_setting(${raw(`'${END}'`)} || ${counts}::text)`);
    };
    const outcome = await tx.rehearse(write);
    return hasPassed(outcome) ? undefined : (outcome as DatabaseError);
  };
  const findings: Finding[] = [];
  for (const group of groups) {
    const together = await attempt(group);
    if (!together) continue;
    const failures: [DatabaseError, Part][] = [];
    for (const part of group) {
      const error = await attempt([part]);
      if (error) failures.push([error, part]);
    }
    // Two parts can clash with each other.
    const named =
      group.find(({ shape }) => shape.label === `${together.schema}.${together.table}`) ?? (group[0] as Part);
    for (const [error, { shape }] of failures.length > 0 ? failures : [[together, named] as const])
      findings.push(findingFor(error, shape, targets.get(shape.table) as Target, all));
  }
  return findings;
}

function findingFor(error: DatabaseError, shape: Shape, target: Target, all: readonly Shape[]): Finding {
  const { code: state = "", constraint, column, where: context } = error;
  const table = shape.label;
  if ((target.hasBeforeTrigger || target.readingChecks.length > 0) && context)
    return finding("not_rehearsed", { table, state });
  if (state === "23505" || state === "23P01") return finding("key_taken", { table, constraint });
  if (state === "42501") return finding("missing_privilege", { table });
  if (state === "23514" && !constraint) return finding("partition_gone", { table });
  if (!state.startsWith("23")) return finding("type_changed", { table, state });
  const found = finding("check_fails", { table, constraint: constraint ?? `NOT NULL on ${column ?? error.dataType}` });
  // A trigger or function may need rows that are not back yet, and one of a row's updates may need another undone first.
  const isAlone = !shape.update || all.filter((each) => each.update && each.table === shape.table).length === 1;
  const readsOthers = target.hasBeforeTrigger || target.readingChecks.includes(constraint ?? "");
  return isAlone && !readsOthers ? found : asWarning(found);
}
