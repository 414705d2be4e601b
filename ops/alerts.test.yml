# Run with: promtool test rules alerts.test.yml
# The clock starts at 0, and each job is one installation: "bad" must alert, and the others must not.
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: the last worker goes
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_build_info{job="bad", instance="a"}', values: 1 1 stale }
      - { series: 'pgdrain_build_info{job="one-left", instance="a"}', values: 1 1 stale }
      - { series: 'pgdrain_build_info{job="one-left", instance="b"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 10m, alertname: PgDrainNoWorker, exp_alerts: [] }
      - eval_time: 20m
        alertname: PgDrainNoWorker
        exp_alerts:
          - exp_labels: { severity: critical, job: bad }
            exp_annotations:
              summary: No pg-drain worker answers a scrape.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainnoworker

  - name: no worker was ever scraped
    interval: 5m
    external_url: http://prometheus.example
    input_series: []
    alert_rule_test:
      - eval_time: 10m
        alertname: PgDrainNoWorker
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No pg-drain worker answers a scrape.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainnoworker

  - name: no worker reaches the database
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_database_up{job="bad", instance="a"}', values: 1 0x12 }
      - { series: 'pgdrain_database_up{job="bad", instance="b"}', values: 1 0x12 }
      - { series: 'pgdrain_database_up{job="one-left", instance="a"}', values: 0x12 }
      - { series: 'pgdrain_database_up{job="one-left", instance="b"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 5m, alertname: PgDrainDatabaseUnreachable, exp_alerts: [] }
      - eval_time: 15m
        alertname: PgDrainDatabaseUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, job: bad }
            exp_annotations:
              summary: No worker can read the queue.
              runbook_url: http://prometheus.example/user/runbook.md#pgdraindatabaseunreachable

  - name: due drains stand still
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="bad", instance="a"}', values: 1x12 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="bad", instance="b"}', values: 1x12 }
      - { series: 'pgdrain_last_progress_timestamp_seconds{job="bad", instance="a"}', values: 1x12 }
      - { series: 'pgdrain_last_progress_timestamp_seconds{job="bad", instance="b"}', values: 1x12 }
      - { series: 'pgdrain_paused{job="bad", instance="a"}', values: 0x12 }
      - { series: 'pgdrain_waiting{job="bad", instance="a", reason="window"}', values: 0x12 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="idle"}', values: 0x12 }
      - { series: 'pgdrain_last_progress_timestamp_seconds{job="idle"}', values: 0x12 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="moving"}', values: 1x12 }
      - { series: 'pgdrain_last_progress_timestamp_seconds{job="moving"}', values: 0+300x12 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="just-due"}', values: 0x5 1700x6 }
      - { series: 'pgdrain_last_progress_timestamp_seconds{job="just-due"}', values: 1x12 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="paused"}', values: 1x12 }
      - { series: 'pgdrain_last_progress_timestamp_seconds{job="paused"}', values: 1x12 }
      - { series: 'pgdrain_paused{job="paused"}', values: 1x12 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="outside-window"}', values: 1x12 }
      - { series: 'pgdrain_last_progress_timestamp_seconds{job="outside-window"}', values: 1x12 }
      - { series: 'pgdrain_waiting{job="outside-window", reason="window"}', values: 1x12 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="held-by-query"}', values: 1x12 }
      - { series: 'pgdrain_last_progress_timestamp_seconds{job="held-by-query"}', values: 1x12 }
      - { series: 'pgdrain_waiting{job="held-by-query", reason="query"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 15m, alertname: PgDrainStalled, exp_alerts: [] }
      - eval_time: 40m
        alertname: PgDrainStalled
        exp_alerts:
          - exp_labels: { severity: critical, job: bad }
            exp_annotations:
              summary: Drains are due, and none has moved for 15 minutes.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainstalled

  - name: a lock is held for long
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_waiting{job="bad", instance="a", reason="lock"}', values: 1x12 }
      - { series: 'pgdrain_waiting{job="bad", instance="b", reason="lock"}', values: 1x12 }
      - { series: 'pgdrain_waiting{job="brief", reason="lock"}', values: 1 1 1 0 1 1 1 0 1 1 }
      - { series: 'pgdrain_waiting{job="throttled", reason="rate"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 25m, alertname: PgDrainBlocked, exp_alerts: [] }
      - eval_time: 40m
        alertname: PgDrainBlocked
        exp_alerts:
          - exp_labels: { severity: warning, job: bad, reason: lock }
            exp_annotations:
              summary: Work has been waiting for 30 minutes (lock).
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainblocked

  - name: a drain is a day old
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="bad"}', values: 1x310 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="idle"}', values: 0x310 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="keeping-up"}', values: 1+300x310 }
      - { series: 'pgdrain_oldest_due_drain_timestamp_seconds{job="paused"}', values: 1x310 }
      - { series: 'pgdrain_paused{job="paused"}', values: 1x310 }
    alert_rule_test:
      - { eval_time: 23h, alertname: PgDrainBacklogOld, exp_alerts: [] }
      - eval_time: 25h
        alertname: PgDrainBacklogOld
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: A drain fell due more than a day ago and has not finished.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainbacklogold

  - name: a drain fails and is retried
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_drains{job="bad", instance="a", status="failed"}', values: 1x4 0x4 }
      - { series: 'pgdrain_drains{job="bad", instance="b", status="failed"}', values: 1x4 0x4 }
      - { series: 'pgdrain_drains{job="busy", status="queued"}', values: 9x9 }
    alert_rule_test:
      - eval_time: 10m
        alertname: PgDrainFailed
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: Failed drains are waiting to be retried or cancelled.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainfailed
      - { eval_time: 30m, alertname: PgDrainFailed, exp_alerts: [] }

  - name: a new refusal
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_drains{job="bad", status="refused"}', values: 3 4x90 }
      - { series: 'pgdrain_drains{job="pruned", status="refused"}', values: 4 3x90 }
      - { series: 'pgdrain_drains{job="new-worker", instance="a", status="refused"}', values: 3x90 }
      - { series: 'pgdrain_drains{job="new-worker", instance="b", status="refused"}', values: _ 3x90 }
    alert_rule_test:
      - eval_time: 15m
        alertname: PgDrainRefused
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: A request was refused, so its rows are still there.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainrefused
      - { eval_time: 7h, alertname: PgDrainRefused, exp_alerts: [] }

  - name: a refused request whose row is still there
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_stranded_drains{job="bad"}', values: 1x86 0x5 }
      - { series: 'pgdrain_stranded_drains{job="fine"}', values: 0x92 }
    alert_rule_test:
      - eval_time: 7h5m
        alertname: PgDrainRefused
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: A request was refused, so its rows are still there.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainrefused
      - { eval_time: 7h30m, alertname: PgDrainRefused, exp_alerts: [] }

  - name: a new partial drain
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_partial_drains{job="bad"}', values: 0 1x90 }
      - { series: 'pgdrain_partial_drains{job="known"}', values: 2x90 }
    alert_rule_test:
      - eval_time: 15m
        alertname: PgDrainPartial
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: A drain left a row half emptied.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainpartial
      - { eval_time: 7h, alertname: PgDrainPartial, exp_alerts: [] }

  - name: a hook keeps failing
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_oldest_hook_call_timestamp_seconds{job="bad"}', values: 1x12 }
      - { series: 'pgdrain_oldest_hook_call_timestamp_seconds{job="idle"}', values: 0x12 }
      - { series: 'pgdrain_oldest_hook_call_timestamp_seconds{job="keeping-up"}', values: 1+300x12 }
      - { series: 'pgdrain_oldest_hook_call_timestamp_seconds{job="paused"}', values: 1x12 }
      - { series: 'pgdrain_paused{job="paused"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 30m, alertname: PgDrainHooksOwed, exp_alerts: [] }
      - eval_time: 45m
        alertname: PgDrainHooksOwed
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: A hook has been owed a call for 30 minutes.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainhooksowed

  - name: a pause is forgotten, across a restart
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_paused{job="bad", instance="a"}', values: 1x100 stale }
      - { series: 'pgdrain_paused{job="bad", instance="b"}', values: _x102 1x200 }
      - { series: 'pgdrain_retention_paused{job="bad", policy="logs"}', values: 1x310 }
      - { series: 'pgdrain_drains{job="bad-drain", status="paused"}', values: 1x310 }
      - { series: 'pgdrain_paused{job="resumed"}', values: 1x100 0x200 }
    alert_rule_test:
      - { eval_time: 23h, alertname: PgDrainLeftPaused, exp_alerts: [] }
      - eval_time: 25h
        alertname: PgDrainLeftPaused
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: Something has been paused for a day.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainleftpaused
          - exp_labels: { severity: warning, job: bad, policy: logs }
            exp_annotations:
              summary: Something has been paused for a day.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainleftpaused
          - exp_labels: { severity: warning, job: bad-drain }
            exp_annotations:
              summary: Something has been paused for a day.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainleftpaused

  - name: a run fails, and the next succeeds
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_retention_last_run_failed{job="bad", policy="logs"}', values: 1x4 0x4 }
      - { series: 'pgdrain_retention_last_run_failed{job="bad", policy="events"}', values: 0x9 }
    alert_rule_test:
      - eval_time: 10m
        alertname: PgDrainRetentionFailed
        exp_alerts:
          - exp_labels: { severity: warning, job: bad, policy: logs }
            exp_annotations:
              summary: The last run of policy logs failed.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainretentionfailed
      - { eval_time: 30m, alertname: PgDrainRetentionFailed, exp_alerts: [] }

  - name: a policy misses two ticks
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_retention_previous_tick_timestamp_seconds{job="bad", policy="logs"}', values: 200x20 }
      - { series: 'pgdrain_retention_last_success_timestamp_seconds{job="bad", policy="logs"}', values: 100x20 }
      - { series: 'pgdrain_retention_scheduled_since_timestamp_seconds{job="bad", policy="logs"}', values: 1x20 }
      - {
          series: 'pgdrain_retention_previous_tick_timestamp_seconds{job="bad-from-the-start", policy="logs"}',
          values: 200x20,
        }
      - {
          series: 'pgdrain_retention_last_success_timestamp_seconds{job="bad-from-the-start", policy="logs"}',
          values: 0x20,
        }
      - {
          series: 'pgdrain_retention_scheduled_since_timestamp_seconds{job="bad-from-the-start", policy="logs"}',
          values: 1x20,
        }
      - { series: 'pgdrain_retention_previous_tick_timestamp_seconds{job="on-time", policy="logs"}', values: 200x20 }
      - { series: 'pgdrain_retention_last_success_timestamp_seconds{job="on-time", policy="logs"}', values: 250x20 }
      - { series: 'pgdrain_retention_scheduled_since_timestamp_seconds{job="on-time", policy="logs"}', values: 1x20 }
      - { series: 'pgdrain_retention_previous_tick_timestamp_seconds{job="new", policy="logs"}', values: 200x20 }
      - { series: 'pgdrain_retention_last_success_timestamp_seconds{job="new", policy="logs"}', values: 0x20 }
      - { series: 'pgdrain_retention_scheduled_since_timestamp_seconds{job="new", policy="logs"}', values: 250x20 }
      - { series: 'pgdrain_retention_previous_tick_timestamp_seconds{job="paused", policy="logs"}', values: 200x20 }
      - { series: 'pgdrain_retention_last_success_timestamp_seconds{job="paused", policy="logs"}', values: 100x20 }
      - { series: 'pgdrain_retention_scheduled_since_timestamp_seconds{job="paused", policy="logs"}', values: 1x20 }
      - { series: 'pgdrain_retention_paused{job="paused", policy="logs"}', values: 1x20 }
      - { series: 'pgdrain_retention_previous_tick_timestamp_seconds{job="all-paused", policy="logs"}', values: 200x20 }
      - { series: 'pgdrain_retention_last_success_timestamp_seconds{job="all-paused", policy="logs"}', values: 100x20 }
      - { series: 'pgdrain_retention_scheduled_since_timestamp_seconds{job="all-paused", policy="logs"}', values: 1x20 }
      - { series: 'pgdrain_paused{job="all-paused"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 55m, alertname: PgDrainRetentionMissed, exp_alerts: [] }
      - eval_time: 70m
        alertname: PgDrainRetentionMissed
        exp_alerts:
          - exp_labels: { severity: critical, job: bad, policy: logs }
            exp_annotations:
              summary: Policy logs has not succeeded across two scheduled runs.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainretentionmissed
          - exp_labels: { severity: critical, job: bad-from-the-start, policy: logs }
            exp_annotations:
              summary: Policy logs has not succeeded across two scheduled runs.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainretentionmissed

  - name: expired rows stay
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_retention_overdue_seconds{job="bad", policy="logs"}', values: 90000x9 }
      - { series: 'pgdrain_retention_overdue_seconds{job="slightly", policy="logs"}', values: 600x9 }
    alert_rule_test:
      - { eval_time: 10m, alertname: PgDrainRetentionOverdue, exp_alerts: [] }
      - eval_time: 20m
        alertname: PgDrainRetentionOverdue
        exp_alerts:
          - exp_labels: { severity: warning, job: bad, policy: logs }
            exp_annotations:
              summary: Policy logs left rows that expired more than a day ago.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainretentionoverdue

  - name: work makes no headway
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_waiting{job="bad", reason="stalled"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 25m, alertname: PgDrainBlocked, exp_alerts: [] }
      - eval_time: 40m
        alertname: PgDrainBlocked
        exp_alerts:
          - exp_labels: { severity: warning, job: bad, reason: stalled }
            exp_annotations:
              summary: Work has been waiting for 30 minutes (stalled).
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainblocked

  - name: a throttle query holds work up
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_waiting{job="bad", reason="query"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 25m, alertname: PgDrainBlocked, exp_alerts: [] }
      - eval_time: 40m
        alertname: PgDrainBlocked
        exp_alerts:
          - exp_labels: { severity: warning, job: bad, reason: query }
            exp_annotations:
              summary: Work has been waiting for 30 minutes (query).
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainblocked

  - name: a rate is forgotten
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_throttle_rows_per_second{job="bad"}', values: 500x300 }
      - { series: 'pgdrain_throttle_rows_per_second{job="reset"}', values: 500x100 0x200 }
    alert_rule_test:
      - { eval_time: 23h, alertname: PgDrainLeftThrottled, exp_alerts: [] }
      - eval_time: 25h
        alertname: PgDrainLeftThrottled
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: A rate from pg-drain throttle has been in force for a day.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainleftthrottled

  - name: a policy's column has been renamed
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_retention_invalid{job="bad", policy="logs"}', values: 0 1x6 }
      - { series: 'pgdrain_retention_invalid{job="sound", policy="logs"}', values: 0x7 }
    alert_rule_test:
      - { eval_time: 5m, alertname: PgDrainPolicyInvalid, exp_alerts: [] }
      - eval_time: 15m
        alertname: PgDrainPolicyInvalid
        exp_alerts:
          - exp_labels: { severity: warning, job: bad, policy: logs }
            exp_annotations:
              summary: Policy logs does not fit the database, and cannot run.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainpolicyinvalid

  - name: a schedule is lost
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_retention_schedule_missing{job="bad", policy="logs"}', values: 0 1x6 }
      - { series: 'pgdrain_retention_schedule_missing{job="restored", policy="logs"}', values: 0 0 0 1 0 }
    alert_rule_test:
      - { eval_time: 5m, alertname: PgDrainScheduleMissing, exp_alerts: [] }
      - eval_time: 15m
        alertname: PgDrainScheduleMissing
        exp_alerts:
          - exp_labels: { severity: warning, job: bad, policy: logs }
            exp_annotations:
              summary: Policy logs has no schedule in the database, so nothing starts it.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainschedulemissing

  - name: a run hangs
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_retention_last_progress_timestamp_seconds{job="bad", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_running{job="bad", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_last_progress_timestamp_seconds{job="moving", policy="logs"}', values: 0+300x12 }
      - { series: 'pgdrain_retention_running{job="moving", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_last_progress_timestamp_seconds{job="finished", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_running{job="finished", policy="logs"}', values: 0x12 }
      - { series: 'pgdrain_retention_last_progress_timestamp_seconds{job="vacuuming", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_running{job="vacuuming", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_last_progress_timestamp_seconds{job="paused", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_running{job="paused", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_last_progress_timestamp_seconds{job="all-paused", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_running{job="all-paused", policy="logs"}', values: 1x12 }
      - {
          series: 'pgdrain_retention_last_progress_timestamp_seconds{job="outside-window", policy="logs"}',
          values: 1x12,
        }
      - { series: 'pgdrain_retention_running{job="outside-window", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_vacuuming{job="vacuuming", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_paused{job="paused", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_paused{job="all-paused"}', values: 1x12 }
      - { series: 'pgdrain_waiting{job="outside-window", reason="window"}', values: 1x12 }
      - { series: 'pgdrain_retention_last_progress_timestamp_seconds{job="by-query", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_retention_running{job="by-query", policy="logs"}', values: 1x12 }
      - { series: 'pgdrain_waiting{job="by-query", reason="query"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 30m, alertname: PgDrainRetentionStalled, exp_alerts: [] }
      - eval_time: 50m
        alertname: PgDrainRetentionStalled
        exp_alerts:
          - exp_labels: { severity: critical, job: bad, policy: logs }
            exp_annotations:
              summary: The run of policy logs has not moved for 30 minutes.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainretentionstalled

  - name: the runbook has an address of its own
    interval: 5m
    external_labels: { pg_drain_runbook: "https://wiki.example/pg-drain" }
    input_series:
      - { series: 'pgdrain_database_up{job="bad"}', values: 0x3 }
    alert_rule_test:
      - { eval_time: 0m, alertname: PgDrainDatabaseUnreachable, exp_alerts: [] }
      - eval_time: 10m
        alertname: PgDrainDatabaseUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, job: bad }
            exp_annotations:
              summary: No worker can read the queue.
              runbook_url: https://wiki.example/pg-drain#pgdraindatabaseunreachable

  - name: a password is rotated, and one worker still has the old one
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_login_rejected{job="bad", instance="a"}', values: 0 1x6 }
      - { series: 'pgdrain_login_rejected{job="bad", instance="b"}', values: 0x7 }
      - { series: 'pgdrain_login_rejected{job="brief", instance="a"}', values: 0 0 0 1 0 }
    alert_rule_test:
      - { eval_time: 5m, alertname: PgDrainLoginRejected, exp_alerts: [] }
      - eval_time: 15m
        alertname: PgDrainLoginRejected
        exp_alerts:
          - exp_labels: { severity: critical, job: bad, instance: a }
            exp_annotations:
              summary: The server rejects the login of worker a.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainloginrejected

  - name: one database's worker exits at its start
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'up{job="pg-drain-bad"}', values: 0x6 }
      - { series: 'up{job="pg-drain", database="bad"}', values: 0x6 }
      - { series: 'up{job="pg-drain", database="fine"}', values: 1x6 }
      - { series: 'pgdrain_build_info{job="pg-drain", database="fine"}', values: 1x6 }
      - { series: 'up{job="node"}', values: 0x6 }
    alert_rule_test:
      - { eval_time: 0m, alertname: PgDrainNoWorker, exp_alerts: [] }
      - eval_time: 10m
        alertname: PgDrainNoWorker
        exp_alerts:
          - exp_labels: { severity: critical, job: pg-drain-bad }
            exp_annotations:
              summary: No pg-drain worker answers a scrape.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainnoworker
          - exp_labels: { severity: critical, job: pg-drain, database: bad }
            exp_annotations:
              summary: No pg-drain worker answers a scrape.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainnoworker

  - name: one database's worker stays dead for days, and then returns
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_build_info{job="bad"}', values: 1 1 stale _x900 1x20 }
      - { series: 'pgdrain_build_info{job="fine"}', values: 1x930 }
    alert_rule_test:
      - { eval_time: 76h, alertname: PgDrainNoWorker, exp_alerts: [] }
      - eval_time: 72h
        alertname: PgDrainNoWorker
        exp_alerts:
          - exp_labels: { severity: critical, job: bad }
            exp_annotations:
              summary: No pg-drain worker answers a scrape.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainnoworker

  - name: two databases share a job
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_database_up{job="shared", database="bad"}', values: 1 0x6 }
      - { series: 'pgdrain_database_up{job="shared", database="fine"}', values: 1x7 }
    alert_rule_test:
      - { eval_time: 5m, alertname: PgDrainDatabaseUnreachable, exp_alerts: [] }
      - eval_time: 15m
        alertname: PgDrainDatabaseUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, job: shared, database: bad }
            exp_annotations:
              summary: No worker can read the queue.
              runbook_url: http://prometheus.example/user/runbook.md#pgdraindatabaseunreachable

  - name: an expired archive stays
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_oldest_expired_archive_timestamp_seconds{job="bad"}', values: 1x310 }
      - { series: 'pgdrain_oldest_expired_archive_timestamp_seconds{job="none"}', values: 0x310 }
      - { series: 'pgdrain_oldest_expired_archive_timestamp_seconds{job="keeping-up"}', values: 1+300x310 }
    alert_rule_test:
      - { eval_time: 23h, alertname: PgDrainArchiveOverdue, exp_alerts: [] }
      - eval_time: 25h
        alertname: PgDrainArchiveOverdue
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: An archive expired more than a day ago, and has not been erased.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainarchiveoverdue

  - name: archives grow
    interval: 5m
    external_url: http://prometheus.example
    input_series:
      - { series: 'pgdrain_archive_bytes{job="bad"}', values: 11000000000x6 }
      - { series: 'pgdrain_archive_bytes{job="small"}', values: 10000000000x6 }
    alert_rule_test:
      - { eval_time: 10m, alertname: PgDrainArchivesLarge, exp_alerts: [] }
      - eval_time: 20m
        alertname: PgDrainArchivesLarge
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations:
              summary: Archives take more than 10 GB of disk.
              runbook_url: http://prometheus.example/user/runbook.md#pgdrainarchiveslarge
