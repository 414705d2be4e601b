import { CronExpressionParser } from "cron-parser";
import type { Config } from "../config/schema.ts";
import { total } from "../drain/counts.ts";
import { tallyOf } from "../retention/tally.ts";
import { type Backlog, unscheduledPolicies } from "../store/backlog.ts";
import { historyOf } from "../store/runs.ts";
import type { RunRecord } from "../store/schema.ts";
import { byLabel, type GaugeDefinition, type Sample, stored } from "./gauge.ts";
import type { GaugeReading } from "./reading.ts";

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

export const RETENTION_GAUGES: readonly GaugeDefinition[] = [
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
