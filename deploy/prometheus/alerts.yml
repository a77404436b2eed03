# Alerts for brokers scraped as job "pssp". docs/monitoring.md says what to do about each.
groups:
  - name: pssp
    rules:
      - alert: PsspDown
        expr: up{job="pssp"} == 0 or pssp_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The broker at {{ $labels.instance }} is down or stalled."

      - alert: PsspStorageFull
        expr: pssp_storage_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "QoS 1 publishes are refused for lack of room."

      - alert: PsspMessagesLost
        expr: increase(pssp_messages_lost_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Unacknowledged messages were lost to {{ $labels.reason }}."

      - alert: PsspGroupWithoutWorkers
        expr: pssp_group_backlog_messages > 0 and pssp_group_members == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} has work and no members."

      - alert: PsspGroupBehind
        expr: pssp_group_oldest_unacked_age_seconds > 300 and pssp_group_members > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has left a message unacknowledged for over five minutes."

      - alert: PsspDeadLetters
        expr: increase(pssp_messages_dead_lettered_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages ran out of attempts and became dead letters."

      - alert: PsspTopicsRefused
        expr: increase(pssp_topics_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Publishes to new topics were refused, because a limit on topics is reached."

      - alert: PsspSlowCommits
        expr: histogram_quantile(0.99, rate(pssp_commit_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than one commit in a hundred takes over 50 ms."

      - alert: PsspCoreSaturated
        expr: rate(pssp_core_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} is over 90% busy."

      - alert: PsspSubscribersDropping
        expr: sum without (core) (rate(pssp_core_dropped_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "QoS 0 messages keep being dropped for slow subscribers."

      - alert: PsspNearConnectionLimit
        expr: sum without (core) (pssp_core_connections) / pssp_connection_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 90% of the allowed connections are in use."

      - alert: PsspAuthenticationFailures
        expr: rate(pssp_disconnects_total{reason=~"(management_)?authentication_failed"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than one {{ $labels.stage }} attempt a second fails to authenticate."

      - alert: PsspReloadFailed
        expr: pssp_last_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The configuration file was refused, and a restart would fail on it too."

      - alert: PsspLogLinesDropped
        expr: increase(pssp_log_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Log lines were dropped, because standard error did not take them."

      - alert: PsspDeadLettersWaiting
        expr: pssp_group_dead_letters > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has had dead letters for an hour."

      - alert: PsspDeadLettersGivenUp
        expr: increase(pssp_dead_letters_given_up_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Dead letters were removed before anybody had dealt with them."

      - alert: PsspThrottling
        expr: sum without (core) (rate(pssp_core_throttles_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Rate limits keep holding publishers back."

      - alert: PsspBackupOverdue
        expr: time() - pssp_backup_last_success_time_seconds > 2 * (pssp_backup_interval_seconds > 0)
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "The broker at {{ $labels.instance }} has made no good backup for two intervals."

      - alert: PsspBackupFailed
        expr: increase(pssp_backups_failed_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A backup failed, or lacks damaged messages."

      - alert: PsspCertificateExpiring
        expr: pssp_certificate_expiry_time_seconds - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of listener {{ $labels.listener }} has less than 14 days left."

      - alert: PsspRetainedNearLimit
        expr: pssp_retained_bytes / pssp_retained_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Retained values take over 90% of their room."
