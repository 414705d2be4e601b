import type { Forecast } from "../drain/forecast/rate.ts";
import type { Backlog } from "../store/backlog.ts";
import { EVERYTHING } from "../store/pauses.ts";
import { byLabel, type GaugeDefinition, type Sample, stored } from "./gauge.ts";
import type { GaugeReading } from "./reading.ts";
import { RETENTION_GAUGES } from "./retention-gauges.ts";

const WAIT_REASONS = ["lock", "replica_lag", "window", "rate", "query", "connection", "hook", "retry", "stalled"];

function single(name: string, help: string, read: (backlog: Backlog) => number): GaugeDefinition {
  return stored(name, help, [], (backlog) => [[[], read(backlog)]]);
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

/** Unknown while the role cannot see some replica. One that is behind since nobody knows when counts from our first look. */
function replicaLag({ replicas }: GaugeReading): Sample[] {
  if (!replicas || replicas.some(({ isHidden }) => isHidden)) return [];
  const lags = replicas.map(({ lagMs, watchedMs }) => (Number.isFinite(lagMs) ? lagMs : watchedMs));
  return [[[], Math.max(0, ...lags) / 1000]];
}

export const GAUGES: readonly GaugeDefinition[] = [
  {
    name: "database_up",
    help: "Whether the database answered this scrape.",
    labels: [],
    samples: ({ backlog }) => [[[], backlog ? 1 : 0]],
  },
  {
    name: "login_rejected",
    help: "Whether the server rejects this worker's login.",
    labels: [],
    samples: ({ isLoginRejected }) => [[[], isLoginRejected ? 1 : 0]],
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
  {
    name: "oldest_expired_archive_timestamp_seconds",
    help: "When the oldest archive that has yet to be erased expired; 0 with none.",
    labels: [],
    samples: ({ oldestExpiredArchiveAt }) => [[[], oldestExpiredArchiveAt]],
  },
  single("partial_drains", "Drains on record that left a row half emptied.", (backlog) => backlog.partialDrains),
  single("stranded_drains", "Refused requests whose rows are still there.", (backlog) => backlog.strandedDrains),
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
  ...RETENTION_GAUGES,
];
