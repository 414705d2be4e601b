import { CronExpressionParser } from "cron-parser";
import type { Config } from "../config/schema.ts";
import { total } from "../drain/counts.ts";
import type { Forecast } from "../drain/forecast/rate.ts";
import { tallyOf } from "../retention/tally.ts";
import { type Backlog, unscheduledPolicies } from "../store/backlog.ts";
import { EVERYTHING } from "../store/pauses.ts";
import { historyOf } from "../store/runs.ts";
import type { RunRecord } from "../store/schema.ts";
import type { GaugeReading } from "./reading.ts";

/** A value for each label, and the sample's own. One that is unknown is left out. */
type Sample = readonly [labelValues: string[], value: number | null | undefined];

interface GaugeDefinition {
  readonly name: string;
  readonly help: string;
  readonly labels: readonly string[];
  samples(reading: GaugeReading): Sample[];
}

const WAIT_REASONS = ["lock", "replica_lag", "window", "rate", "query", "connection", "hook", "retry", "stalled"];

/** A gauge that is read from the database, and is absent while that is down. */
function stored(
  name: string,
  help: string,
  labels: string[],
  read: (backlog: Backlog, config: Config) => Sample[],
): GaugeDefinition {
  return { name, help, labels, samples: ({ backlog, config }) => (backlog ? read(backlog, config) : []) };
}

function single(name: string, help: string, read: (backlog: Backlog) => number): GaugeDefinition {
  return stored(name, help, [], (backlog) => [[[], read(backlog)]]);
}

function byLabel(values: readonly string[], read: (value: string) => Sample[1]): Sample[] {
  return values.map((value) => [[value], read(value)]);
}

/** A gauge for each configured policy, from one of its runs. */
function perPolicy(
  name: string,
  help: string,
  runs: "latestRuns" | "latestFinishedRuns" | "latestSuccesses",
  read: (run: RunRecord | undefined) => Sample[1],
): GaugeDefinition {
  return stored(`retention_${name}`, help, ["policy"], (backlog, { retention }) =>
    byLabel(Object.keys(retention), (policy) => read(backlog[runs].find((run) => run.policy === policy))),
  );
}

/** A gauge for each kind of work, from what is running. It is 0 with nothing, and absent while nothing has a figure. */
function forecast(
  name: string,
  help: string,
  read: (each: Forecast) => number | null,
  combine: (one: number, other: number) => number,
): GaugeDefinition {
  return stored(name, help, ["kind"], ({ forecasts }) =>
    byLabel(Object.keys(forecasts), (kind) => {
      const running = forecasts[kind] ?? [];
      const known = running.flatMap((each) => read(each) ?? []);
      return running.length > 0 && known.length === 0 ? undefined : known.reduce((all, each) => combine(all, each), 0);
    }),
  );
}

const seconds = (time: Date | null | undefined): number => (time?.getTime() ?? 0) / 1000;

/** The tick before the latest: a policy with no success since then has missed two runs, or is about to. */
function previousTicks({ retention }: Config): Sample[] {
  return Object.entries(retention).flatMap(([name, { schedule, timezone }]): Sample[] => {
    const tick = schedule && CronExpressionParser.parse(schedule, { tz: timezone }).take(-2).at(-1);
    return tick ? [[[name], tick.getTime() / 1000]] : [];
  });
}

function skippedRows({ latestFinishedRuns }: Backlog, { retention }: Config): Sample[] {
  return Object.keys(retention).flatMap((policy) => {
    const run = latestFinishedRuns.find((each) => each.policy === policy);
    const skipped = Object.entries(run ? tallyOf(historyOf(run)).skippedByKey : {});
    return skipped.length > 0 ? skipped.map(([key, rows]): Sample => [[policy, key], rows]) : [[[policy, ""], 0]];
  });
}

/** Unknown while the role cannot see some replica. One that is behind since nobody knows when counts from our first look. */
function replicaLag({ replicas }: GaugeReading): Sample[] {
  if (!replicas || replicas.some(({ isHidden }) => isHidden)) return [];
  const lags = replicas.map(({ lagMs, watchedMs }) => (Number.isFinite(lagMs) ? lagMs : watchedMs));
  return [[[], Math.max(0, ...lags) / 1000]];
}

/** A run that has completed since the start shows that the database has been mended. */
function invalidPolicies({ config, invalid, backlog }: GaugeReading): Sample[] {
  if (!backlog) return [];
  const isMended = (name: string): boolean =>
    backlog.latestSuccesses.some(
      ({ policy, startedAt }) => policy === name && seconds(startedAt) > seconds(invalid?.since),
    );
  return byLabel(Object.keys(config.retention), (name) =>
    invalid?.policies.includes(name) && !isMended(name) ? 1 : 0,
  );
}

export const GAUGES: readonly GaugeDefinition[] = [
  {
    name: "database_up",
    help: "Whether the database answered this scrape.",
    labels: [],
    samples: ({ backlog }) => [[[], backlog ? 1 : 0]],
  },
  stored("drains", "Drains on record that are unfinished, failed or refused.", ["status"], ({ drains }) =>
    byLabel(["queued", "running", "paused", "failed", "refused"], (status) => drains[status] ?? 0),
  ),
  stored(
    "waiting",
    "Unpaused drains and retention jobs that are standing still, by cause.",
    ["reason"],
    ({ waiting }) => byLabel(WAIT_REASONS, (reason) => waiting[reason] ?? 0),
  ),
  stored("backlog", "Drains that are due, and the jobs that are left of retention runs.", ["kind"], ({ due }) =>
    byLabel(["drain", "retention"], (kind) => due[kind]),
  ),
  forecast(
    "remaining_rows",
    "The estimated rows that running drains and retention runs have yet to change.",
    ({ rows, estimatedRows }) => (estimatedRows === null ? null : estimatedRows - rows),
    (one, other) => one + other,
  ),
  forecast(
    "eta_seconds",
    "The longest estimated time left among running drains and retention runs.",
    ({ etaSeconds }) => etaSeconds,
    Math.max,
  ),
  {
    name: "replica_lag_seconds",
    help: "The lag of the furthest replica that the throttle counts; 0 with none.",
    labels: [],
    samples: replicaLag,
  },
  single(
    "throttle_rows_per_second",
    "The rate that pg-drain throttle has set; 0 with none.",
    (backlog) => backlog.rowsPerSecond ?? 0,
  ),
  single("archive_bytes", "The disk space of all archives.", (backlog) => backlog.archiveBytes),
  single("partial_drains", "Drains on record that left a row half emptied.", (backlog) => backlog.partialDrains),
  single(
    "oldest_due_drain_timestamp_seconds",
    "When the oldest due, unpaused drain fell due; 0 with none.",
    (backlog) => backlog.oldestDueAt ?? 0,
  ),
  single(
    "last_progress_timestamp_seconds",
    "When any drain last committed a batch or completed; 0 if none has.",
    (backlog) => backlog.lastProgressAt ?? 0,
  ),
  single(
    "pending_hook_calls",
    "Calls that afterDelete and onFinished hooks are owed.",
    (backlog) => backlog.pendingHooks,
  ),
  single(
    "oldest_hook_call_timestamp_seconds",
    "Since when the oldest of those calls is owed; 0 with none.",
    (backlog) => backlog.oldestHookAt ?? 0,
  ),
  single("paused", "Whether everything is paused.", ({ paused }) => Number(paused.includes(EVERYTHING))),
  stored("retention_paused", "Whether the policy is paused on its own.", ["policy"], ({ paused }, { retention }) =>
    byLabel(Object.keys(retention), (policy) => Number(paused.includes(policy))),
  ),
  {
    name: "retention_invalid",
    help: "Whether the policy did not fit the database when the worker started, and has not completed since.",
    labels: ["policy"],
    samples: invalidPolicies,
  },
  stored(
    "retention_schedule_missing",
    "Whether the policy's configured schedule is not in the database.",
    ["policy"],
    ({ scheduledSince }, config) => {
      const missing = unscheduledPolicies(config, scheduledSince);
      return byLabel(Object.keys(config.retention), (policy) => Number(missing.includes(policy)));
    },
  ),
  stored(
    "retention_vacuuming",
    "Whether the policy's run is at its VACUUMs.",
    ["policy"],
    ({ vacuuming }, { retention }) => byLabel(Object.keys(retention), (policy) => Number(vacuuming.includes(policy))),
  ),
  perPolicy("running", "Whether the policy has an unfinished run.", "latestRuns", (run) =>
    Number(run?.finishedAt === null),
  ),
  perPolicy(
    "last_progress_timestamp_seconds",
    "When the latest run last committed a batch, or else was requested; 0 with no run.",
    "latestRuns",
    (run) => seconds(run?.progressAt ?? run?.requestedAt),
  ),
  perPolicy(
    "last_success_timestamp_seconds",
    "When the policy last completed; 0 if it never has.",
    "latestSuccesses",
    (run) => seconds(run?.finishedAt),
  ),
  perPolicy("last_run_failed", "Whether the policy's last finished run failed.", "latestFinishedRuns", (run) =>
    Number(run?.status === "failed"),
  ),
  perPolicy("last_run_deleted_rows", "Rows that the last finished run deleted.", "latestFinishedRuns", (run) =>
    run ? total(tallyOf(historyOf(run)).deletedByTable) : 0,
  ),
  stored(
    "retention_last_run_skipped_rows",
    "Expired rows that the last finished run found protected.",
    ["policy", "protected_by"],
    skippedRows,
  ),
  perPolicy(
    "overdue_seconds",
    "How far past the cutoff the oldest row was when the last run ended.",
    "latestFinishedRuns",
    (run) => run?.overdueSeconds,
  ),
  stored(
    "retention_scheduled_since_timestamp_seconds",
    "When the policy got its schedule. It cannot have missed an earlier tick.",
    ["policy"],
    ({ scheduledSince }, { retention }) => byLabel(Object.keys(retention), (policy) => scheduledSince[policy]),
  ),
  {
    name: "retention_previous_tick_timestamp_seconds",
    help: "The policy's scheduled time before the latest one.",
    labels: ["policy"],
    samples: ({ config }) => previousTicks(config),
  },
];
