import { CronExpressionParser } from "cron-parser";
import { total } from "../drain/counts.ts";
import { runTally } from "../store/runs.ts";
import type { RunRecord } from "../store/schema.ts";
import type { GaugeDefinition, GaugeReading, Sample, Stored, Value } from "./reading.ts";

/** One configured policy, as a scrape finds it. */
interface PolicyReading extends Partial<Record<"latest" | "lastFinished" | "lastSuccess", RunRecord>> {
  readonly name: string;
  readonly stored: Stored;
  readonly hasSchedule: boolean;
  /** If it did not fit the database when the worker started: that time. */
  readonly invalidAt?: Date;
}

/** None while the database is down. */
function policiesOf({ config, invalid, stored }: GaugeReading): PolicyReading[] {
  if (!stored) return [];
  return Object.entries(config.retention).map(([name, { schedule }]) => {
    const [latest, lastFinished, lastSuccess] = [
      stored.latestRuns,
      stored.latestFinishedRuns,
      stored.latestSuccesses,
    ].map((runs) => runs.find(({ policy }) => policy === name));
    const invalidAt = invalid?.policies.includes(name) ? invalid.since : undefined;
    return { name, stored, hasSchedule: !!schedule, invalidAt, latest, lastFinished, lastSuccess };
  });
}

function perPolicy(name: string, help: string, read: (policy: PolicyReading) => Value): GaugeDefinition {
  const samples = (reading: GaugeReading): Sample[] =>
    policiesOf(reading).map((policy) => [[policy.name], read(policy)]);
  return { name: `retention_${name}`, help, labels: ["policy"], samples };
}

const seconds = (time: Date | null | undefined): number => (time?.getTime() ?? 0) / 1000;

/** The tick before the latest: a policy with no success since then has missed two runs, or is about to. */
function previousTicks({ config }: GaugeReading): Sample[] {
  return Object.entries(config.retention).flatMap(([name, { schedule, timezone }]): Sample[] => {
    const tick = schedule && CronExpressionParser.parse(schedule, { tz: timezone }).take(-2).at(-1);
    return tick ? [[[name], tick.getTime() / 1000]] : [];
  });
}

function skippedRows({ name, lastFinished }: PolicyReading): Sample[] {
  const skipped = Object.entries(lastFinished ? runTally(lastFinished).skippedByKey : {});
  return skipped.length > 0 ? skipped.map(([key, rows]) => [[name, key], rows]) : [[[name, ""], 0]];
}

export const RETENTION_GAUGES: readonly GaugeDefinition[] = [
  perPolicy("paused", "Whether the policy is paused on its own.", ({ name, stored }) => stored.paused.includes(name)),
  perPolicy(
    "invalid",
    "Whether the policy did not fit the database when the worker started, and has not completed since.",
    ({ invalidAt, lastSuccess }) => !!invalidAt && seconds(lastSuccess?.startedAt) <= seconds(invalidAt),
  ),
  perPolicy(
    "schedule_missing",
    "Whether the policy's configured schedule is not in the database.",
    ({ name, hasSchedule, stored }) => hasSchedule && !Object.hasOwn(stored.scheduledSince, name),
  ),
  perPolicy("vacuuming", "Whether the policy's run is at its VACUUMs.", ({ name, stored }) =>
    stored.vacuuming.includes(name),
  ),
  perPolicy("running", "Whether the policy has an unfinished run.", ({ latest }) => latest?.finishedAt === null),
  perPolicy(
    "last_progress_timestamp_seconds",
    "When the latest run last committed a batch, or else was requested; 0 with no run.",
    ({ latest }) => seconds(latest?.progressAt ?? latest?.requestedAt),
  ),
  perPolicy("last_success_timestamp_seconds", "When the policy last completed; 0 if it never has.", ({ lastSuccess }) =>
    seconds(lastSuccess?.finishedAt),
  ),
  perPolicy(
    "last_run_failed",
    "Whether the policy's last finished run failed.",
    ({ lastFinished }) => lastFinished?.status === "failed",
  ),
  perPolicy("last_run_deleted_rows", "Rows that the last finished run deleted.", ({ lastFinished }) =>
    lastFinished ? total(runTally(lastFinished).deletedByTable) : 0,
  ),
  {
    name: "retention_last_run_skipped_rows",
    help: "Expired rows that the last finished run found protected.",
    labels: ["policy", "protected_by"],
    samples: (reading) => policiesOf(reading).flatMap(skippedRows),
  },
  perPolicy(
    "overdue_seconds",
    "How far past the cutoff the oldest row was when the last run ended.",
    ({ lastFinished }) => lastFinished?.overdueSeconds,
  ),
  perPolicy(
    "scheduled_since_timestamp_seconds",
    "When the policy got its schedule. It cannot have missed an earlier tick.",
    ({ name, stored }) => stored.scheduledSince[name],
  ),
  {
    name: "retention_previous_tick_timestamp_seconds",
    help: "The policy's scheduled time before the latest one.",
    labels: ["policy"],
    samples: previousTicks,
  },
];
