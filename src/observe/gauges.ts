import type { Forecast } from "../drain/forecast/rate.ts";
import { EVERYTHING } from "../store/pauses.ts";
import type { GaugeDefinition, GaugeReading, Stored, Value } from "./reading.ts";
import { RETENTION_GAUGES } from "./retention-gauges.ts";

const LABEL_VALUES = {
  status: ["queued", "running", "paused", "failed", "refused"],
  reason: ["lock", "replica_lag", "window", "rate", "query", "connection", "hook", "retry", "stalled"],
  kind: ["drain", "retention"],
};

function always(name: string, help: string, read: (reading: GaugeReading) => Value): GaugeDefinition {
  return { name, help, labels: [], samples: (reading) => [[[], read(reading)]] };
}

/** Like the next, it is absent while the database is down. */
function single(name: string, help: string, read: (stored: Stored) => Value): GaugeDefinition {
  return always(name, help, ({ stored }) => stored && read(stored));
}

function by(
  label: keyof typeof LABEL_VALUES,
  name: string,
  help: string,
  read: (stored: Stored, value: string) => Value,
): GaugeDefinition {
  const samples: GaugeDefinition["samples"] = ({ stored }) =>
    LABEL_VALUES[label].map((value) => [[value], stored && read(stored, value)]);
  return { name, help, labels: [label], samples };
}

/** The figures of the work that is running. undefined while some is, and none has a figure. */
function figures(running: readonly Forecast[] = [], read: (each: Forecast) => number | null): number[] | undefined {
  const known = running.flatMap((each) => read(each) ?? []);
  return running.length > 0 && known.length === 0 ? undefined : known;
}

function remainingRows({ forecasts }: Stored, kind: string): Value {
  const left = figures(forecasts[kind], ({ rows, estimatedRows }) =>
    estimatedRows === null ? null : estimatedRows - rows,
  );
  return left?.reduce((sum, rows) => sum + rows, 0);
}

function longestEta({ forecasts }: Stored, kind: string): Value {
  const etas = figures(forecasts[kind], ({ etaSeconds }) => etaSeconds);
  return etas && Math.max(0, ...etas);
}

/** Unknown while the role cannot see some replica. One that is behind since nobody knows when counts from our first look. */
function replicaLag({ replicas }: Stored): Value {
  if (replicas.some(({ isHidden }) => isHidden)) return undefined;
  return Math.max(0, ...replicas.map(({ lagMs, watchedMs }) => (Number.isFinite(lagMs) ? lagMs : watchedMs))) / 1000;
}

export const GAUGES: readonly GaugeDefinition[] = [
  always("database_up", "Whether the database answered this scrape.", ({ stored }) => stored !== undefined),
  always("login_rejected", "Whether the server rejects this worker's login.", ({ isLoginRejected }) => isLoginRejected),
  by(
    "status",
    "drains",
    "Drains on record that are unfinished, failed or refused.",
    ({ drains }, status) => drains[status] ?? 0,
  ),
  by(
    "reason",
    "waiting",
    "Unpaused drains and retention jobs that are standing still, by cause.",
    ({ waiting }, reason) => waiting[reason] ?? 0,
  ),
  by("kind", "backlog", "Drains that are due, and the jobs that are left of retention runs.", (stored, kind) =>
    kind === "drain" ? stored.dueDrains : stored.runJobs,
  ),
  by(
    "kind",
    "remaining_rows",
    "The estimated rows that running drains and retention runs have yet to change.",
    remainingRows,
  ),
  by("kind", "eta_seconds", "The longest estimated time left among running drains and retention runs.", longestEta),
  single("replica_lag_seconds", "The lag of the furthest replica that the throttle counts; 0 with none.", replicaLag),
  single(
    "throttle_rows_per_second",
    "The rate that pg-drain throttle has set; 0 with none.",
    (stored) => stored.rowsPerSecond,
  ),
  single("archive_bytes", "The disk space of all archives.", (stored) => stored.archiveBytes),
  single(
    "oldest_expired_archive_timestamp_seconds",
    "When the oldest archive that has yet to be erased expired; 0 with none.",
    (stored) => stored.oldestExpiredArchiveAt,
  ),
  single("partial_drains", "Drains on record that left a row half emptied.", (stored) => stored.partialDrains),
  single("stranded_drains", "Refused requests whose rows are still there.", (stored) => stored.strandedDrains),
  single(
    "oldest_due_drain_timestamp_seconds",
    "When the oldest due, unpaused drain fell due; 0 with none.",
    (stored) => stored.oldestDueAt,
  ),
  single(
    "last_progress_timestamp_seconds",
    "When any drain last committed a batch or completed; 0 if none has.",
    (stored) => stored.lastProgressAt,
  ),
  single(
    "pending_hook_calls",
    "Calls that afterDelete and onFinished hooks are owed.",
    (stored) => stored.pendingHooks,
  ),
  single(
    "oldest_hook_call_timestamp_seconds",
    "Since when the oldest of those calls is owed; 0 with none.",
    (stored) => stored.oldestHookAt,
  ),
  single("paused", "Whether everything is paused.", ({ paused }) => paused.includes(EVERYTHING)),
  ...RETENTION_GAUGES,
];
