import type { Policy } from "../config/schema.ts";
import { sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { savedTable } from "../drain/lists/key-list.ts";
import { policyFindings, refuseOnErrors } from "./check.ts";
import { childForeignKeys } from "./children-first.ts";
import { foreseenSizeFindings, limitOf, sizeFindings } from "./limit.ts";
import { listAtStart, listExpired } from "./listing.ts";
import { partitionsToDrop } from "./partitions/find.ts";
import { type Expiries, findPolicy, type Resolved, resolveExpiries } from "./policy.ts";
import { planRanges } from "./ranges.ts";
import { referenceFindings } from "./reference-sample.ts";
import { revisitAfter } from "./revisit.ts";
import { policySchemas } from "./schemas.ts";
import { setFindings } from "./set-check.ts";
import { canShift, makesOrphans } from "./shifting.ts";
import { takenBy, tallyOf } from "./tally.ts";
import type { Phase, PhaseResult, Run, RunState, Task } from "./types.ts";
import { cloggedTables, tablesLabelled } from "./vacuum.ts";

const NO_TABLE = "0";
const SHARED_RANGES = 16;

function stepsOf({ childrenFirst, dropPartitions, orphans }: Policy): Phase[] {
  const steps: Omit<Phase, "step">[] = [
    { name: "vacuum" },
    ...(dropPartitions ? ([{ name: "drop" }] as const) : []),
    // Without this VACUUM, each parent's cascade would visit its dead children all over again.
    ...(childrenFirst ? ([{ name: "children" }, { name: "vacuum" }] as const) : []),
    { name: "expire" },
    { name: "vacuum" },
    ...orphans.map((_, orphan) => ({ name: "orphans", orphan }) as const),
    { name: "vacuum" },
  ];
  return steps.map((phase, step) => ({ ...phase, step }));
}

export async function freezeRun({ db, config }: Engine, policy: string): Promise<Run> {
  const { olderThan } = findPolicy(config, policy);
  const age = typeof olderThan === "number" ? olderThan : 0;
  // A snapshot's xmax only follows the last transaction that has ended. age() adds those that have begun since.
  const query = sql`
    SELECT to_char((now() - ${age}::float8 * interval '1 millisecond') AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
           xmax::text::bigint + age(xmax::xid) FROM pg_snapshot_xmax(pg_current_snapshot()) xmax`;
  const [[cutoff = "", firstXid = ""] = []] = await db.withConnection((connection) => connection.rows(query));
  return { policy, cutoff, firstXid };
}

/**
 * Checks the policy, and freezes its cutoff and the rows that a shifting filter matches.
 * With a pattern it freezes only the cutoff, and is called again for each schema with the run that has `begun`.
 */
export async function startRun(engine: Engine, policy: string, begun?: Run): Promise<RunState> {
  const settings = findPolicy(engine.config, policy);
  if (await policySchemas(engine, policy))
    return { run: await freezeRun(engine, policy), findings: [], lists: new Map() };
  const findings = await policyFindings(engine, policy);
  refuseOnErrors({ policy }, findings);
  const frozen = begun ?? (await freezeRun(engine, policy));
  const { cutoff } = frozen;
  const all = await resolveExpiries(engine, policy);
  findings.push(...(await setFindings(engine.db, all[0].expiry, cutoff)));
  for (const { expiry } of all.slice(1))
    findings.push(...(await engine.db.readAtLength((tx) => referenceFindings(tx, expiry, cutoff))));
  refuseOnErrors({ policy }, findings);
  const state = {
    run: { ...frozen, limit: limitOf(settings.maxRows, all), isUpdate: settings.set && true },
    findings,
    lists: new Map(),
  };
  await listAtStart(engine, state, all);
  return state;
}

/**
 * The next phase that has work, given the results so far; undefined once the run is through.
 * Unless its tasks are to be shared, each table is one: every further range would end on a batch that is not full.
 */
export async function nextPhase(
  engine: Engine,
  state: RunState,
  history: readonly PhaseResult[],
  isShared = true,
  resolved?: Expiries,
): Promise<{ phase: Phase; tasks: Task[] } | undefined> {
  const { policy, schema } = state.run;
  const all = resolved ?? (await resolveExpiries(engine, policy));
  const last = history.at(-1);
  const upcoming = stepsOf(findPolicy(engine.config, policy))
    .filter(({ step }) => step > (last?.phase.step ?? -1))
    .map((phase) => (schema === undefined ? phase : { ...phase, schema }));
  const revisit = last && (await revisitAfter(engine, state, all, last));
  for (const phase of revisit ? [revisit, ...upcoming] : upcoming) {
    const tasks =
      phase.name === "vacuum"
        ? (await tablesToVacuum(engine, state.run, all, phase, history)).map((vacuum) => ({ phase, vacuum }))
        : await planTasks(engine, state, all, phase, isShared ? SHARED_RANGES : 1);
    if (tasks.length > 0) return { phase, tasks };
  }
  return undefined;
}

async function planTasks(
  engine: Engine,
  state: RunState,
  all: Expiries,
  phase: Phase,
  ranges: number,
): Promise<Task[]> {
  const { db } = engine;
  const { run, lists } = state;
  const { schema, expiry } = all[(phase.orphan ?? -1) + 1] as Resolved;
  if (phase.name === "revisit") {
    const listed = lists.get(expiry.setting);
    // Even with no row left the pass takes place, since only the last one says what was skipped.
    if (listed?.length === 0) return [{ phase, leafOid: NO_TABLE }];
    return (
      listed?.toReversed().map((list) => ({ phase, list })) ??
      expiry.source.physicalTables.map((physical) => ({ phase, ...savedTable(physical) }))
    );
  }

  if (phase.name === "orphans") refuseOnErrors(run, await sizeFindings(db, run, expiry));
  else for (const each of all) refuseOnErrors(run, await foreseenSizeFindings(db, run, each.expiry, all[0]));

  if (phase.name === "drop") {
    const partitions = await db.readAtLength((tx) => partitionsToDrop(tx, all[0], run));
    return partitions.length > 0 ? [{ phase, drop: true }] : [];
  }

  // A filter that can shift has no list yet if an earlier release began the run, or a trigger has been added since.
  const needsList =
    lists.has(expiry.setting) ||
    makesOrphans(expiry, schema.graph) ||
    (await db.readAtLength((tx) => canShift(tx, expiry, all)));
  if (phase.name === "children") {
    const keys = needsList ? [] : childForeignKeys(schema);
    return keys.flatMap(({ child, label }) =>
      child.physicalTables.map((physical) => ({ phase, ...savedTable(physical), key: label })),
    );
  }
  if (!needsList) return db.readAtLength((tx) => planRanges(tx, expiry, run.cutoff, phase, ranges));
  const listed = (!expiry.link && lists.get(expiry.setting)) || (await listExpired(engine, state, { schema, expiry }));
  return listed.map((list) => ({ phase, list }));
}

async function tablesToVacuum(
  { db, config }: Engine,
  run: Run,
  all: Expiries,
  phase: Phase,
  history: readonly PhaseResult[],
): Promise<string[]> {
  if (!findPolicy(config, run.policy).vacuum) return [];
  const oids = all.flatMap(({ schema }) => [...schema.graph.doomed].map(({ oid }) => oid));
  if (phase.step === 0) return db.read((tx) => cloggedTables(tx, oids));
  const sinceVacuum = history
    .slice(history.findLastIndex((result) => result.phase.name === "vacuum") + 1)
    .filter((result) => result.phase.name !== "drop");
  const partitions = sinceVacuum.flatMap((result) => result.phase.partitions ?? []);
  return db.read((tx) => tablesLabelled(tx, Object.keys(takenBy(run, tallyOf(sinceVacuum))), partitions));
}
