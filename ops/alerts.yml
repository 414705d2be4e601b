# Every worker reports the gauges that it reads from the database, so each rule takes one value for a database.
# Give the workers of each database a scrape job, or a target label `database`, of their own. Begin the job's name with
# pg-drain, so that a worker that has never answered is missed too.
#
# A link opens the runbook at the external label pg_drain_runbook. Without that label it opens the copy that
# Prometheus serves when it is started with --web.user-assets=<this folder>.
groups:
  - name: pg-drain
    rules:
      # A dead worker's targets may vanish too, so the alert keeps itself going until a worker answers.
      - alert: PgDrainNoWorker
        expr: |
          group by (job, database) (
            up{job=~"(.*/)?pg-?drain.*"}
            or last_over_time(pgdrain_build_info[1d])
            or last_over_time(ALERTS{alertname="PgDrainNoWorker", job!=""}[1d])
          )
          unless group by (job, database) (pgdrain_build_info)
          or on () absent(last_over_time(pgdrain_build_info[1d]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No pg-drain worker answers a scrape.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainnoworker'

      - alert: PgDrainDatabaseUnreachable
        expr: max by (job, database) (pgdrain_database_up) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker can read the queue.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdraindatabaseunreachable'

      - alert: PgDrainLoginRejected
        expr: max by (job, database, instance) (pgdrain_login_rejected) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The server rejects the login of worker {{ $labels.instance }}.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainloginrejected'

      - alert: PgDrainStalled
        expr: |
          time() - max by (job, database) (pgdrain_oldest_due_drain_timestamp_seconds > 0) > 15 * 60
          and time() - max by (job, database) (pgdrain_last_progress_timestamp_seconds) > 15 * 60
          unless max by (job, database) (pgdrain_paused) == 1
          unless max by (job, database) (max_over_time(pgdrain_waiting{reason=~"window|query"}[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Drains are due, and none has moved for 15 minutes.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainstalled'

      # max_over_time bridges the moment between two slices.
      - alert: PgDrainBlocked
        expr: |
          max by (job, database, reason) (max_over_time(pgdrain_waiting{reason=~"lock|replica_lag|query|connection|retry|stalled"}[2m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Work has been waiting for 30 minutes ({{ $labels.reason }}).
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainblocked'

      - alert: PgDrainBacklogOld
        expr: |
          time() - max by (job, database) (pgdrain_oldest_due_drain_timestamp_seconds > 0) > 24 * 3600
          unless max by (job, database) (pgdrain_paused) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A drain fell due more than a day ago and has not finished.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainbacklogold'

      - alert: PgDrainFailed
        expr: max by (job, database) (pgdrain_drains{status="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Failed drains are waiting to be retried or cancelled.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainfailed'

      # A partial drain, and a request whose key had no row, stay on record until they are pruned. So only new ones alert.
      - alert: PgDrainRefused
        expr: |
          max by (job, database) (pgdrain_stranded_drains) > 0
          or max by (job, database) (pgdrain_drains{status="refused"})
          > min by (job, database) (min_over_time(pgdrain_drains{status="refused"}[6h]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A request was refused, so its rows are still there.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainrefused'

      - alert: PgDrainPartial
        expr: max by (job, database) (pgdrain_partial_drains) > min by (job, database) (min_over_time(pgdrain_partial_drains[6h]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A drain left a row half emptied.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainpartial'

      - alert: PgDrainHooksOwed
        expr: |
          time() - max by (job, database) (pgdrain_oldest_hook_call_timestamp_seconds > 0) > 30 * 60
          unless max by (job, database) (pgdrain_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A hook has been owed a call for 30 minutes.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainhooksowed'

      # last_over_time bridges a restart of the workers, which would otherwise start the day again.
      - alert: PgDrainLeftPaused
        expr: |
          max by (job, database) (last_over_time(pgdrain_paused[15m])) > 0
          or max by (job, database) (last_over_time(pgdrain_drains{status="paused"}[15m])) > 0
          or max by (job, database, policy) (last_over_time(pgdrain_retention_paused[15m])) > 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: Something has been paused for a day.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainleftpaused'

      - alert: PgDrainLeftThrottled
        expr: max by (job, database) (last_over_time(pgdrain_throttle_rows_per_second[15m])) > 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: A rate from pg-drain throttle has been in force for a day.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainleftthrottled'

      - alert: PgDrainPolicyInvalid
        expr: max by (job, database, policy) (pgdrain_retention_invalid) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Policy {{ $labels.policy }} does not fit the database, and cannot run.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainpolicyinvalid'

      - alert: PgDrainScheduleMissing
        expr: max by (job, database, policy) (pgdrain_retention_schedule_missing) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Policy {{ $labels.policy }} has no schedule in the database, so nothing starts it.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainschedulemissing'

      - alert: PgDrainRetentionStalled
        expr: |
          time() - max by (job, database, policy) (pgdrain_retention_last_progress_timestamp_seconds) > 30 * 60
          and max by (job, database, policy) (pgdrain_retention_running) == 1
          unless max by (job, database, policy) (pgdrain_retention_vacuuming) == 1
          unless max by (job, database, policy) (pgdrain_retention_paused) == 1
          unless on (job, database) max by (job, database) (pgdrain_paused) == 1
          unless on (job, database) max by (job, database) (max_over_time(pgdrain_waiting{reason=~"window|query"}[2m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The run of policy {{ $labels.policy }} has not moved for 30 minutes.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainretentionstalled'

      - alert: PgDrainRetentionFailed
        expr: max by (job, database, policy) (pgdrain_retention_last_run_failed) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The last run of policy {{ $labels.policy }} failed.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainretentionfailed'

      - alert: PgDrainRetentionMissed
        expr: |
          max by (job, database, policy) (pgdrain_retention_previous_tick_timestamp_seconds)
            > max by (job, database, policy) (pgdrain_retention_last_success_timestamp_seconds)
          and max by (job, database, policy) (pgdrain_retention_previous_tick_timestamp_seconds)
            > max by (job, database, policy) (pgdrain_retention_scheduled_since_timestamp_seconds)
          unless max by (job, database, policy) (pgdrain_retention_paused) == 1
          unless on (job, database) max by (job, database) (pgdrain_paused) == 1
        for: 1h
        labels: { severity: critical }
        annotations:
          summary: Policy {{ $labels.policy }} has not succeeded across two scheduled runs.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainretentionmissed'

      - alert: PgDrainRetentionOverdue
        expr: max by (job, database, policy) (pgdrain_retention_overdue_seconds) > 24 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Policy {{ $labels.policy }} left rows that expired more than a day ago.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainretentionoverdue'

      - alert: PgDrainArchiveOverdue
        expr: time() - max by (job, database) (pgdrain_oldest_expired_archive_timestamp_seconds > 0) > 24 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: An archive expired more than a day ago, and has not been erased.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainarchiveoverdue'

      # Set this to what your disk can spare.
      - alert: PgDrainArchivesLarge
        expr: max by (job, database) (pgdrain_archive_bytes) > 10 * 1024 ^ 3
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Archives take more than 10 GB of disk.
          runbook_url: '{{ or $externalLabels.pg_drain_runbook (print $externalURL "/user/runbook.md") }}#pgdrainarchiveslarge'
