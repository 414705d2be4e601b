# Every worker reports the gauges that it reads from the database, so each rule takes one value for a job.
# Give the workers of each database a scrape job of their own.
groups:
  - name: pg-drain
    rules:
      - alert: PgDrainNoWorker
        expr: |
          (group by (job) (last_over_time(pgdrain_build_info[1d])) unless group by (job) (pgdrain_build_info))
          or absent(last_over_time(pgdrain_build_info[1d]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No pg-drain worker answers a scrape.
          runbook: runbook.md#pgdrainnoworker

      - alert: PgDrainDatabaseUnreachable
        expr: max by (job) (pgdrain_database_up) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker can read the queue.
          runbook: runbook.md#pgdraindatabaseunreachable

      - alert: PgDrainStalled
        expr: |
          time() - max by (job) (pgdrain_oldest_due_drain_timestamp_seconds > 0) > 15 * 60
          and time() - max by (job) (pgdrain_last_progress_timestamp_seconds) > 15 * 60
          unless max by (job) (pgdrain_paused) == 1
          unless max by (job) (pgdrain_waiting{reason="window"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Drains are due, and none has moved for 15 minutes.
          runbook: runbook.md#pgdrainstalled

      - alert: PgDrainBlocked
        expr: max by (job, reason) (pgdrain_waiting{reason=~"lock|replica_lag|connection|retry"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Work has been waiting for 30 minutes ({{ $labels.reason }}).
          runbook: runbook.md#pgdrainblocked

      - alert: PgDrainBacklogOld
        expr: |
          time() - max by (job) (pgdrain_oldest_due_drain_timestamp_seconds > 0) > 24 * 3600
          unless max by (job) (pgdrain_paused) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A drain fell due more than a day ago and has not finished.
          runbook: runbook.md#pgdrainbacklogold

      - alert: PgDrainFailed
        expr: max by (job) (pgdrain_drains{status="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Failed drains are waiting to be retried or cancelled.
          runbook: runbook.md#pgdrainfailed

      # Refused and partial drains stay on record until they are pruned, so these two alert on new ones.
      - alert: PgDrainRefused
        expr: |
          max by (job) (pgdrain_drains{status="refused"})
          > min by (job) (min_over_time(pgdrain_drains{status="refused"}[6h]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A request was refused, so its rows are still there.
          runbook: runbook.md#pgdrainrefused

      - alert: PgDrainPartial
        expr: max by (job) (pgdrain_partial_drains) > min by (job) (min_over_time(pgdrain_partial_drains[6h]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A drain left a row half emptied.
          runbook: runbook.md#pgdrainpartial

      - alert: PgDrainHooksOwed
        expr: |
          time() - max by (job) (pgdrain_oldest_hook_call_timestamp_seconds > 0) > 30 * 60
          unless max by (job) (pgdrain_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A hook has been owed a call for 30 minutes.
          runbook: runbook.md#pgdrainhooksowed

      # last_over_time bridges a restart of the workers, which would otherwise start the day again.
      - alert: PgDrainLeftPaused
        expr: |
          max by (job) (last_over_time(pgdrain_paused[15m])) > 0
          or max by (job) (last_over_time(pgdrain_drains{status="paused"}[15m])) > 0
          or max by (job, policy) (last_over_time(pgdrain_retention_paused[15m])) > 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: Something has been paused for a day.
          runbook: runbook.md#pgdrainleftpaused

      - alert: PgDrainRetentionFailed
        expr: max by (job, policy) (pgdrain_retention_last_run_failed) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The last run of policy {{ $labels.policy }} failed.
          runbook: runbook.md#pgdrainretentionfailed

      - alert: PgDrainRetentionMissed
        expr: |
          max by (job, policy) (pgdrain_retention_previous_tick_timestamp_seconds)
            > max by (job, policy) (pgdrain_retention_last_success_timestamp_seconds)
          and max by (job, policy) (pgdrain_retention_previous_tick_timestamp_seconds)
            > max by (job, policy) (pgdrain_retention_scheduled_since_timestamp_seconds)
          unless max by (job, policy) (pgdrain_retention_paused) == 1
          unless on (job) max by (job) (pgdrain_paused) == 1
        for: 1h
        labels: { severity: critical }
        annotations:
          summary: Policy {{ $labels.policy }} has not succeeded across two scheduled runs.
          runbook: runbook.md#pgdrainretentionmissed

      - alert: PgDrainRetentionOverdue
        expr: max by (job, policy) (pgdrain_retention_overdue_seconds) > 24 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Policy {{ $labels.policy }} left rows that expired more than a day ago.
          runbook: runbook.md#pgdrainretentionoverdue
