import type { Config, Policy } from "../config/schema.ts";
import type { Phase, RunResult } from "../retention/types.ts";
import { and, desc, eq, lt, sql } from "./drizzle.ts";
import { type Page, type PageRequest, readPage } from "./pages.ts";
import { EVERYTHING, pausedScopes } from "./pauses.ts";
import { recordViews } from "./record-views.ts";
import { RUN_COLUMNS } from "./records.ts";
import { IS_OUR_SCHEMAS, runTally } from "./runs.ts";
import { type RunRecord, runs, type StoredWait } from "./schema.ts";
import type { Store } from "./store.ts";
import type { RecordView } from "./types.ts";

export interface RunView extends RecordView, Omit<RunResult, "id" | "cutoff"> {
  readonly cutoff: string | null;
  readonly phase: Phase["name"] | null;
  /** The ranges or VACUUMs of the current phase that are not done yet. */
  readonly tasksLeft: number;
}

export interface PolicyView {
  readonly name: string;
  readonly table: string;
  /** null for a policy with no age. */
  readonly olderThanSeconds: number | null;
  readonly keepNewest: Policy["keepNewest"] | null;
  readonly expiresAt: string | null;
  readonly schedule: string | null;
  readonly timezone: string;
  readonly paused: boolean;
  readonly latestRun: RunView | null;
}

/** Loads what the runs' tasks are doing in one query, however many runs there are. */
export async function runViews(store: Store, records: readonly RunRecord[]): Promise<RunView[]> {
  const { rows: open } = await store.execute<{ id: string; left: number; waiting: StoredWait | null }>(sql`
    SELECT run_id::text AS id, count(*)::int AS left, jsonb_agg(waiting ORDER BY waiting IS NULL) -> 0 AS waiting
    FROM pgdrain.tasks WHERE run_id = ANY (${sql.param(records.map(({ id }) => String(id)))}::bigint[]) GROUP BY run_id`);
  const tasksOf = (run: RunRecord) => open.find(({ id }) => id === String(run.id));
  return (await recordViews(store, records, (run) => tasksOf(run)?.waiting)).map((common, i) => {
    const run = records[i] as RunRecord;
    return {
      ...common,
      policy: run.policy,
      cutoff: run.frozen?.cutoff ?? null,
      ...runTally(run),
      overdueSeconds: run.overdueSeconds,
      phase: run.finishedAt ? null : (run.phase?.name ?? null),
      tasksLeft: tasksOf(run)?.left ?? 0,
      findings: run.findings,
    };
  });
}

/** Newest first. */
export function listRuns(store: Store, policy: string, request: PageRequest): Promise<Page<RunView>> {
  const read = async (after: string | undefined, limit: number): Promise<RunView[]> => {
    const filter = and(eq(runs.policy, policy), IS_OUR_SCHEMAS, after ? lt(runs.id, BigInt(after)) : undefined);
    const records = await store.select(RUN_COLUMNS).from(runs).where(filter).orderBy(desc(runs.id)).limit(limit);
    return runViews(store, records);
  };
  return readPage(store, `runs ${policy}`, request, read, ({ id }) => id);
}

/** Of each of these policies, the run that is unfinished or ended last, among those that meet `filter`. */
export function latestRuns(store: Store, policies: readonly string[], filter = sql`true`): Promise<RunRecord[]> {
  const newest = sql`
    SELECT (SELECT id FROM pgdrain.runs WHERE policy = name AND ${IS_OUR_SCHEMAS} AND ${filter} ORDER BY finished_at DESC, id DESC LIMIT 1)
    FROM unnest(${sql.param(policies)}::text[]) name`;
  return store.select(RUN_COLUMNS).from(runs).where(sql`id = ANY (ARRAY(${newest}))`);
}

/** The configured policies by name, each with its latest run only. */
export function listPolicies(store: Store, { retention }: Config, request: PageRequest): Promise<Page<PolicyView>> {
  const read = async (after: string | undefined, limit: number): Promise<PolicyView[]> => {
    const names = Object.keys(retention)
      .filter((name) => after === undefined || name > after)
      .sort()
      .slice(0, limit);
    const latest = new Map((await runViews(store, await latestRuns(store, names))).map((run) => [run.policy, run]));
    const paused = await pausedScopes(store);
    return names.map((name) => {
      const { table, olderThan, keepNewest, expiresAt, schedule, timezone } = retention[name] as Policy;
      return {
        name,
        table,
        olderThanSeconds: typeof olderThan === "number" ? olderThan / 1000 : null,
        keepNewest: keepNewest ?? null,
        expiresAt: expiresAt ?? null,
        schedule: schedule ?? null,
        timezone,
        paused: paused.includes(EVERYTHING) || paused.includes(name),
        latestRun: latest.get(name) ?? null,
      };
    });
  };
  return readPage(store, "policies", request, read, ({ name }) => name);
}
