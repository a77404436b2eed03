# Run with: promtool test rules alerts_test.yml
# In each case all is well for ten minutes, and then it is not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="pssp", instance="a"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: PsspDown, eval_time: 9m}
      - alertname: PsspDown
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "critical", job: "pssp", instance: "a"}
            exp_annotations: {summary: "The broker at a is down or stalled."}

  - interval: 1m
    input_series:
      - {series: 'pssp_ready{instance="b"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: PsspDown, eval_time: 9m}
      - alertname: PsspDown
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "critical", instance: "b"}
            exp_annotations: {summary: "The broker at b is down or stalled."}

  - interval: 1m
    input_series:
      - {series: 'pssp_storage_full', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: PsspStorageFull, eval_time: 9m}
      - alertname: PsspStorageFull
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "critical"}
            exp_annotations: {summary: "QoS 1 publishes are refused for lack of room."}

  - interval: 1m
    input_series:
      - {series: 'pssp_messages_lost_total{reason="retention"}', values: 0x9 0+1x20}
      - {series: 'pssp_messages_lost_total{reason="damaged"}', values: 3x30}
    alert_rule_test:
      - {alertname: PsspMessagesLost, eval_time: 9m}
      - alertname: PsspMessagesLost
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "critical", reason: "retention"}
            exp_annotations: {summary: "Unacknowledged messages were lost to retention."}

  - interval: 1m
    input_series:
      - {series: 'pssp_group_backlog_messages{group="busy"}', values: 5x30}
      - {series: 'pssp_group_members{group="busy"}', values: 3x9 0x20}
      - {series: 'pssp_group_backlog_messages{group="idle"}', values: 0x30}
      - {series: 'pssp_group_members{group="idle"}', values: 0x30}
    alert_rule_test:
      - {alertname: PsspGroupWithoutWorkers, eval_time: 9m}
      - alertname: PsspGroupWithoutWorkers
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "critical", group: "busy"}
            exp_annotations: {summary: "Group busy has work and no members."}

  - interval: 1m
    input_series:
      - {series: 'pssp_group_oldest_unacked_age_seconds{group="g"}', values: 200x9 200+60x20}
      - {series: 'pssp_group_members{group="g"}', values: 3x30}
    alert_rule_test:
      - {alertname: PsspGroupBehind, eval_time: 9m}
      - alertname: PsspGroupBehind
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning", group: "g"}
            exp_annotations: {summary: "Group g has left a message unacknowledged for over five minutes."}

  - interval: 1m
    input_series:
      - {series: 'pssp_messages_dead_lettered_total', values: 7x9 7+1x20}
    alert_rule_test:
      - {alertname: PsspDeadLetters, eval_time: 9m}
      - alertname: PsspDeadLetters
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "Messages ran out of attempts and became dead letters."}

  - interval: 1m
    input_series:
      - {series: 'pssp_commit_duration_seconds_bucket{le="0.05"}', values: 0+100x9 990+90x20}
      - {series: 'pssp_commit_duration_seconds_bucket{le="0.25"}', values: 0+100x30}
      - {series: 'pssp_commit_duration_seconds_bucket{le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: PsspSlowCommits, eval_time: 9m}
      - alertname: PsspSlowCommits
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "More than one commit in a hundred takes over 50 ms."}

  - interval: 1m
    input_series:
      - {series: 'pssp_core_busy_seconds_total{core="0"}', values: 0+30x30}
      - {series: 'pssp_core_busy_seconds_total{core="1"}', values: 0+30x9 329+59x20}
    alert_rule_test:
      - {alertname: PsspCoreSaturated, eval_time: 9m}
      - alertname: PsspCoreSaturated
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning", core: "1"}
            exp_annotations: {summary: "Core 1 is over 90% busy."}

  - interval: 1m
    input_series:
      - {series: 'pssp_core_dropped_total{core="0"}', values: 0x9 0+50x20}
    alert_rule_test:
      - {alertname: PsspSubscribersDropping, eval_time: 9m}
      - alertname: PsspSubscribersDropping
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "QoS 0 messages keep being dropped for slow subscribers."}

  - interval: 1m
    input_series:
      - {series: 'pssp_core_connections{core="0"}', values: 40x9 46x20}
      - {series: 'pssp_core_connections{core="1"}', values: 46x30}
      - {series: 'pssp_connection_limit', values: 100x30}
    alert_rule_test:
      - {alertname: PsspNearConnectionLimit, eval_time: 9m}
      - alertname: PsspNearConnectionLimit
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "Over 90% of the allowed connections are in use."}

  - interval: 1m
    input_series:
      - {series: 'pssp_disconnects_total{stage="login", reason="authentication_failed"}', values: 0+5x9 200+200x20}
      - {series: 'pssp_disconnects_total{stage="session", reason="disconnect"}', values: 0+500x30}
    alert_rule_test:
      - {alertname: PsspAuthenticationFailures, eval_time: 9m}
      - alertname: PsspAuthenticationFailures
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning", stage: "login", reason: "authentication_failed"}
            exp_annotations: {summary: "More than one login attempt a second fails to authenticate."}

  - interval: 1m
    input_series:
      - {series: 'pssp_last_reload_failed', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: PsspReloadFailed, eval_time: 9m}
      - alertname: PsspReloadFailed
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "The configuration file was refused, and a restart would fail on it too."}

  - interval: 1m
    input_series:
      - {series: 'pssp_log_dropped_total', values: 5x9 5+1x20}
    alert_rule_test:
      - {alertname: PsspLogLinesDropped, eval_time: 9m}
      - alertname: PsspLogLinesDropped
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "Log lines were dropped, because standard error did not take them."}

  - interval: 1m
    input_series:
      - {series: 'pssp_topics_refused_total', values: 0x9 0+1x20}
    alert_rule_test:
      - {alertname: PsspTopicsRefused, eval_time: 9m}
      - alertname: PsspTopicsRefused
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "Publishes to new topics were refused, because a limit on topics is reached."}

  - interval: 1m
    input_series:
      - {series: 'pssp_group_dead_letters{group="stuck"}', values: 0x9 4x80}
      - {series: 'pssp_group_dead_letters{group="mended"}', values: 0x9 4x20 0x60}
    alert_rule_test:
      - {alertname: PsspDeadLettersWaiting, eval_time: 60m}
      - alertname: PsspDeadLettersWaiting
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: "warning", group: "stuck"}
            exp_annotations: {summary: "Group stuck has had dead letters for an hour."}

  - interval: 1m
    input_series:
      - {series: 'pssp_dead_letters_given_up_total', values: 0x9 0+1x20}
    alert_rule_test:
      - {alertname: PsspDeadLettersGivenUp, eval_time: 9m}
      - alertname: PsspDeadLettersGivenUp
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "critical"}
            exp_annotations: {summary: "Dead letters were removed before anybody had dealt with them."}

  - interval: 1m
    input_series:
      - {series: 'pssp_core_throttles_total{core="0"}', values: 0x9 0+60x30}
      - {series: 'pssp_core_throttles_total{core="1"}', values: 7x40}
    alert_rule_test:
      - {alertname: PsspThrottling, eval_time: 20m}
      - alertname: PsspThrottling
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "Rate limits keep holding publishers back."}

  - interval: 1m
    input_series:
      - {series: 'pssp_backup_last_success_time_seconds{instance="late"}', values: 0+60x9 540x80}
      - {series: 'pssp_backup_interval_seconds{instance="late"}', values: 300x90}
      - {series: 'pssp_backup_last_success_time_seconds{instance="prompt"}', values: 0+60x90}
      - {series: 'pssp_backup_interval_seconds{instance="prompt"}', values: 300x90}
      - {series: 'pssp_backup_last_success_time_seconds{instance="unscheduled"}', values: 0x90}
      - {series: 'pssp_backup_interval_seconds{instance="unscheduled"}', values: 0x90}
    alert_rule_test:
      - {alertname: PsspBackupOverdue, eval_time: 45m}
      - alertname: PsspBackupOverdue
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: "critical", instance: "late"}
            exp_annotations: {summary: "The broker at late has made no good backup for two intervals."}

  - interval: 1m
    input_series:
      - {series: 'pssp_backups_failed_total', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: PsspBackupFailed, eval_time: 9m}
      - alertname: PsspBackupFailed
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "A backup failed, or lacks damaged messages."}

  - interval: 1m
    input_series:
      - {series: 'pssp_certificate_expiry_time_seconds{listener="1"}', values: 1210200x30}
      - {series: 'pssp_certificate_expiry_time_seconds{listener="2"}', values: 7776000x30}
    alert_rule_test:
      - {alertname: PsspCertificateExpiring, eval_time: 9m}
      - alertname: PsspCertificateExpiring
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning", listener: "1"}
            exp_annotations: {summary: "The certificate of listener 1 has less than 14 days left."}

  - interval: 1m
    input_series:
      - {series: 'pssp_retained_bytes', values: 50x9 95x20}
      - {series: 'pssp_retained_limit_bytes', values: 100x30}
    alert_rule_test:
      - {alertname: PsspRetainedNearLimit, eval_time: 9m}
      - alertname: PsspRetainedNearLimit
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "Retained values take over 90% of their room."}
