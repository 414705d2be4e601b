import { from } from "../catalog/expressions.ts";
import { isTimeout } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import { total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { rowsIn } from "../drain/lists/key-list.ts";
import { isWide, repeats } from "../drain/lists/passes.ts";
import { failure } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { subjectOf } from "./index-advice.ts";
import { listExpired } from "./listing.ts";
import { type Expiries, type Expiry, isExpired, type Resolved } from "./policy.ts";
import { canShift, hasSideEffects } from "./shifting.ts";
import { takenBy } from "./tally.ts";
import type { Phase, PhaseResult, RunState } from "./types.ts";

/**
 * Counts what a pass has left, and gives the further pass that this calls for. One pass leaves rows that another expired
 * row protected, rows that an update moved behind the cursor, and all rows of a table that was replaced after its
 * ranges were planned. Throws if passes no longer help, and more rows are left than were skipped.
 */
export async function revisitAfter(
  engine: Engine,
  state: RunState,
  all: Expiries,
  last: PhaseResult,
): Promise<Phase | undefined> {
  const { phase } = last;
  if (phase.name === "vacuum" || phase.name === "children" || phase.name === "drop") return undefined;
  const { expiry, schema } = all[(phase.orphan ?? -1) + 1] as Resolved;
  const isListed = state.lists.has(expiry.setting);
  // A run that began without a list cannot tell the rows that matched then from those that match because of it.
  if (!isListed && (await engine.db.readAtLength((tx) => canShift(tx, expiry, all)))) return undefined;

  // Where only its own DELETE can take rows from the table, a pass that took as many as were listed has left none.
  const { graph } = schema;
  const isOnlyWay =
    !hasSideEffects(graph) &&
    graph.root.physicalTables.every(
      (physical) => !graph.foreignKeysFrom(physical).some(({ role }) => role !== "clear"),
    );
  const taken = takenBy(state.run, last)[expiry.source.table.label];
  if (isOnlyWay && taken === rowsIn(state.lists.get(expiry.setting) ?? [])) return undefined;

  const left = isListed
    ? rowsIn(await listExpired(engine, state, { schema, expiry }))
    : await countExpired(engine, state, expiry);
  if (!isListed && !expiry.link) state.hasLeftNone = left === 0;
  const skipped = total(last.skippedByKey);
  const hasDeleted = total(takenBy(state.run, last)) > 0;
  const count = { pass: phase.pass ?? Number(phase.name === "revisit"), idlePasses: phase.idlePasses ?? 0 };
  const hasFreed = hasDeleted && (left ?? skipped) < (phase.rowsLeft ?? Number.POSITIVE_INFINITY);
  // In a pass by time, rows that protect each other meet wherever they lie.
  const isIdle = !hasFreed && (!isListed || isWide(count));
  // Only the last pass says what was skipped, so one follows even if the rows that this one skipped have gone since.
  const isStale = left === 0 && skipped > 0;
  if (repeats(count, { left: left ?? skipped, skipped, isIdle }) || isStale)
    return { ...phase, ...count, name: "revisit", rowsLeft: left ?? skipped, partitions: undefined };

  // Without a list, the application can make rows expire while a pass goes on. Those are the next run's.
  const unexplained = Math.min(left ?? 0, phase.rowsLeft ?? Number.POSITIVE_INFINITY) - skipped;
  if (unexplained <= 0 || (hasDeleted && !isListed)) return undefined;
  throw failure(finding("rows_left", { setting: expiry.setting, table: expiry.source.table.label, rows: unexplained }));
}

/** As a plain statement on the whole table sees them, which is not how a pass looks for them. */
async function countExpired(engine: Engine, { run, findings }: RunState, expiry: Expiry): Promise<number | undefined> {
  const query = sql`SELECT count(*) FROM ${from(expiry.source)} WHERE ${isExpired(expiry, run.cutoff)}`;
  try {
    // It visits every page that an orphan sweep has emptied, and a bitmap scan reads those many at a time.
    return Number(await engine.db.valueAtLength(query, expiry.link && { enable_indexscan: "off" }));
  } catch (error) {
    if (!isTimeout(error)) throw error;
    findings.push(finding("rows_not_counted", { setting: expiry.setting, toIndex: subjectOf(expiry) }));
    return undefined;
  }
}
