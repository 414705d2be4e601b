import type { Policy } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { sql } from "../db/sql.ts";
import { total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError, type Finding } from "../errors.ts";
import { checkPolicy, oldestOverdue, refuseOnErrors } from "./check.ts";
import { childKeys, revivalFindings } from "./children-first.ts";
import { filterReads, readsItself } from "./filter.ts";
import { sizeFindings } from "./limit.ts";
import { expiryRequest, expiryRequests, findPolicy } from "./policy.ts";
import { planRanges } from "./ranges.ts";
import { tallyOf } from "./tally.ts";
import type { Phase, PhaseResult, Run, Task } from "./types.ts";
import { cloggedTables, tablesLabelled } from "./vacuum.ts";

function stepsOf({ childrenFirst, orphans }: Policy): Phase[] {
  const steps: Omit<Phase, "step">[] = [
    { name: "vacuum" },
    // Without this VACUUM, each parent's cascade would visit its dead children all over again.
    ...(childrenFirst ? ([{ name: "children" }, { name: "vacuum" }] as const) : []),
    { name: "expire" },
    { name: "vacuum" },
    ...orphans.map((_, orphan) => ({ name: "orphans", orphan }) as const),
    { name: "vacuum" },
  ];
  return steps.map((phase, step) => ({ ...phase, step }));
}

async function freezeTime(tx: Connection, { olderThan }: Policy): Promise<Pick<Run, "cutoff" | "firstXid">> {
  const [[cutoff, firstXid] = ["", ""]] = await tx.rows<[string, string]>(sql`
    SELECT to_char((now() - ${olderThan}::float8 * interval '1 millisecond') AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
           pg_snapshot_xmax(pg_current_snapshot())`);
  return { cutoff, firstXid };
}

/** Checks the policy, and freezes its cutoff. Gives the warnings too. */
export async function startRun(engine: Engine, policy: string): Promise<{ run: Run; findings: Finding[] }> {
  const settings = findPolicy(engine.config, policy);
  const findings = await checkPolicy(engine, policy);
  refuseOnErrors({ policy }, findings);
  const { cutoff, firstXid } = await engine.db.withConnection((connection) => freezeTime(connection, settings));
  const { graph } = await engine.schema(expiryRequest(engine.config, policy));
  const limit = settings.maxRows === undefined ? undefined : { table: graph.root.table.label, rows: settings.maxRows };
  return { run: { policy, cutoff, firstXid, limit }, findings };
}

/** The next phase that has work, given the results so far; undefined once the run is through. */
export async function nextPhase(
  engine: Engine,
  run: Run,
  history: readonly PhaseResult[],
): Promise<{ phase: Phase; tasks: Task[] } | undefined> {
  const last = history.at(-1);
  const upcoming = stepsOf(findPolicy(engine.config, run.policy)).filter(({ step }) => step > (last?.phase.step ?? -1));
  if (last && (await needsRevisit(engine, run, last))) upcoming.unshift({ ...last.phase, name: "revisit" });
  for (const phase of upcoming) {
    const tasks = await planTasks(engine, run, phase, history);
    if (tasks.length > 0) return { phase, tasks };
  }
  return undefined;
}

/**
 * One pass leaves rows that another expired row protected, rows that an update moved behind the cursor, and all rows
 * of a table that was replaced after its ranges were planned.
 */
async function needsRevisit(engine: Engine, run: Run, last: PhaseResult): Promise<boolean> {
  if (last.phase.name === "vacuum" || last.phase.name === "children") return false;
  const hasDeleted = total(last.deletedByTable) > 0;
  if (total(last.skippedByKey) + total(last.updatedByTable) > 0) return hasDeleted;
  if (last.phase.name === "revisit" && !hasDeleted) return false;
  if (last.phase.orphan !== undefined) return false;
  // Where deleting one row can make another match, the rows that are left are the next run's.
  const request = expiryRequest(engine.config, run.policy);
  const expiry = request.resolve(await engine.currentSchema(request));
  if (readsItself(expiry, await engine.db.readAtLength((tx) => filterReads(tx, expiry)))) return false;
  return (await oldestOverdue(engine, run.policy, run.cutoff)) !== undefined;
}

async function planTasks(engine: Engine, run: Run, phase: Phase, history: readonly PhaseResult[]): Promise<Task[]> {
  const policy = findPolicy(engine.config, run.policy);
  const request = expiryRequest(engine.config, run.policy, phase.orphan);
  const schema = await engine.currentSchema(request);
  const expiry = request.resolve(schema);
  if (phase.name === "vacuum") {
    const tables = policy.vacuum ? await tablesToVacuum(engine, run, phase, history) : [];
    return tables.map((vacuum) => ({ phase, vacuum }));
  }
  if (phase.name === "revisit") return expiry.source.leaves.map(({ oid }) => ({ phase, leafOid: oid }));

  if (phase.name !== "orphans") refuseOnErrors(run, await sizeFindings(engine.db, run, expiry));
  if (phase.name !== "children") return engine.db.readAtLength((tx) => planRanges(tx, expiry, run.cutoff, phase));
  if (revivalFindings(schema, expiry).length > 0) return [];
  return childKeys(schema).flatMap(({ child, label }) =>
    child.leaves.map(({ oid }) => ({ phase, leafOid: oid, key: label })),
  );
}

async function tablesToVacuum(
  engine: Engine,
  run: Run,
  phase: Phase,
  history: readonly PhaseResult[],
): Promise<string[]> {
  if (phase.step > 0) {
    const sinceVacuum = history.slice(history.findLastIndex((result) => result.phase.name === "vacuum") + 1);
    return engine.db.read((tx) => tablesLabelled(tx, Object.keys(tallyOf(sinceVacuum).deletedByTable)));
  }
  const oids: string[] = [];
  for (const request of expiryRequests(engine.config, run.policy)) {
    oids.push(...[...(await engine.currentSchema(request)).graph.doomed].map(({ oid }) => oid));
  }
  return engine.db.read((tx) => cloggedTables(tx, oids));
}

/** No silent success: a run that found expired rows and could delete none of them has failed. */
export function failureOf(run: Run, history: readonly PhaseResult[]): DrainError | undefined {
  const expiring = history.filter(({ phase }) => phase.orphan === undefined && phase.name !== "children");
  const { deletedByTable, skippedByKey } = tallyOf(total(tallyOf(expiring).skippedByKey) > 0 ? expiring : history);
  if (total(deletedByTable) > 0 || total(skippedByKey) === 0) return undefined;
  const keys = Object.entries(skippedByKey).map(([key, rows]) => `${rows} by ${key}`);
  const remedy = "Delete the protecting rows, follow their key, or leave these rows out with the policy's where.";
  return new DrainError(
    "failed",
    "all_protected",
    `Every expired row of policy ${run.policy} is protected: ${keys.join(", ")}. ${remedy}`,
  );
}
