import type { Config, Policy } from "../config/schema.ts";
import { rowsChanged } from "../drain/counts.ts";
import type { Forecast } from "../drain/forecast/rate.ts";
import type { Phase, RunResult } from "../retention/types.ts";
import { and, desc, eq, inArray, lt, sql } from "./drizzle.ts";
import { hookViews } from "./outbox.ts";
import { type Page, type PageRequest, readPage } from "./pages.ts";
import { EVERYTHING, pausedScopes } from "./pauses.ts";
import { forecastsOf, type Measured } from "./progress.ts";
import { IS_OUR_SCHEMAS, tallyOfRun } from "./runs.ts";
import { type RunRecord, type RunStatus, runs, type StoredError, type StoredWait, tasks } from "./schema.ts";
import { RUN_COLUMNS } from "./standing.ts";
import type { Store } from "./store.ts";
import type { ForegroundProcess, HookView } from "./types.ts";

export interface RunView extends Omit<RunResult, "cutoff"> {
  readonly id: string;
  readonly status: RunStatus;
  /** null for a run in the queue. */
  readonly foreground: ForegroundProcess | null;
  readonly hooks: readonly HookView[];
  readonly cutoff: string | null;
  readonly phase: Phase["name"] | null;
  /** The ranges or VACUUMs of the current phase that are not done yet. */
  readonly tasksLeft: number;
  readonly progress: Forecast;
  readonly waiting: StoredWait | null;
  readonly error: StoredError | null;
  readonly requestedBy: string;
  readonly requestedAt: Date;
  readonly startedAt: Date | null;
  readonly finishedAt: Date | null;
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

function pauseOf(policy: string, paused: readonly string[]): StoredWait | undefined {
  if (paused.includes(EVERYTHING)) return { reason: "paused", detail: "everything is paused" };
  return paused.includes(policy) ? { reason: "paused", detail: "its policy is paused" } : undefined;
}

export function measuredRun(run: RunRecord, paused: readonly string[] = []): Measured {
  const { id, policy, status, startedAt, finishedAt } = run;
  const rows = rowsChanged(tallyOfRun(run));
  return { work: `run ${id}`, rows, status, startedAt, finishedAt, isPaused: pauseOf(policy, paused) !== undefined };
}

/** Loads what the runs' tasks are doing in one query, however many runs there are. */
export async function runViews(store: Store, records: readonly RunRecord[]): Promise<RunView[]> {
  const open = await store
    .select({
      runId: tasks.runId,
      left: sql<number>`count(*)::int`,
      waiting: sql<StoredWait | null>`jsonb_agg(waiting ORDER BY waiting IS NULL) -> 0`,
    })
    .from(tasks)
    .where(
      inArray(
        tasks.runId,
        records.map(({ id }) => id),
      ),
    )
    .groupBy(tasks.runId);
  const tasksOf = new Map(open.map((row) => [row.runId, row]));
  const paused = await pausedScopes(store);
  const forecasts = await forecastsOf(
    store,
    records.map((run) => measuredRun(run, paused)),
  );
  return records.map((run, i) => {
    const { policy, status, overdueSeconds, findings, error, requestedBy, requestedAt, startedAt, finishedAt } = run;
    const current = tasksOf.get(run.id);
    return {
      id: String(run.id),
      policy,
      status,
      cutoff: run.frozen?.cutoff ?? null,
      foreground: run.foreground,
      ...tallyOfRun(run),
      hooks: hookViews(run.hookRows),
      overdueSeconds,
      phase: finishedAt ? null : (run.phase?.name ?? null),
      tasksLeft: current?.left ?? 0,
      progress: forecasts[i] as Forecast,
      waiting: finishedAt ? null : (pauseOf(policy, paused) ?? current?.waiting ?? run.waiting),
      findings,
      error,
      requestedBy,
      requestedAt,
      startedAt,
      finishedAt,
    };
  });
}

/** Newest first. */
export function listRuns(store: Store, policy: string, request: PageRequest): Promise<Page<RunView>> {
  const read = async (after: string | undefined, limit: number): Promise<RunView[]> => {
    const filter = and(eq(runs.policy, policy), IS_OUR_SCHEMAS, after ? lt(runs.id, BigInt(after)) : undefined);
    return runViews(
      store,
      await store.select(RUN_COLUMNS).from(runs).where(filter).orderBy(desc(runs.id)).limit(limit),
    );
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
      const {
        table,
        olderThan,
        keepNewest = null,
        expiresAt = null,
        schedule = null,
        timezone,
      } = retention[name] as Policy;
      return {
        name,
        table,
        olderThanSeconds: typeof olderThan === "number" ? olderThan / 1000 : null,
        keepNewest,
        expiresAt,
        schedule,
        timezone,
        paused: pauseOf(name, paused) !== undefined,
        latestRun: latest.get(name) ?? null,
      };
    });
  };
  return readPage(store, "policies", request, read, ({ name }) => name);
}
