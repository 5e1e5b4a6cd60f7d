# For one namespace. `page` means that ads or counts are affected now; `ticket` can wait for the morning;
# `info` is news.
groups:
  - name: stream-bandit
    rules:
      - alert: StreamBanditNoConsumer
        expr: absent(stream_bandit_progress_timestamp_seconds)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No consumer is running, so nothing is being learned.
          action: A consumer that stops says why in its last line. See also `stream-bandit status`.

      - alert: StreamBanditCountsBehind
        expr: time() - max(stream_bandit_progress_timestamp_seconds > 0) > 300
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Counts are {{ $value | humanizeDuration }} behind the events.
          action: Run `stream-bandit status`, which tells a stuck partition from too few consumers.

      - alert: StreamBanditConsumerCutOff
        expr: rate(stream_bandit_consumer_outages_total[2m]) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka or Redis."
          action: Its log names the server. It goes on by itself when that is back.

      - alert: StreamBanditConsumerNearMemoryLimit
        expr: stream_bandit_heap_bytes > 0.85 * (stream_bandit_memory_limit_bytes > 0)
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is close to its memory limit, even with its rows on disk."
          action: See `stream-bandit status`. Free its disk, raise memory_limit, or run more consumers.

      - alert: StreamBanditCommitConflicts
        expr: sum(increase(stream_bandit_commit_conflicts_total[5m])) > 0
        for: 20m
        labels: {severity: ticket}
        annotations:
          summary: Consumers keep restoring partitions. Counts stay exact, but fall behind.
          action: Look for pods that restart or freeze, and for Redis failovers.

      # Every consumer reports the same tallies, hence `max`.
      - alert: StreamBanditNoClicks
        expr: >-
          max(delta(stream_bandit_events{tally="impressions"}[30m])) > 10000
          and max(delta(stream_bandit_events{tally="clicks"}[30m])) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Impressions arrive without clicks, so every arm looks worse than it is.
          action: Check the click producers.

      # Clicks are given up on long after they came, so that counts only while ones without an impression keep coming.
      - alert: StreamBanditClicksNotCredited
        expr: >-
          max by (tally) (delta(stream_bandit_events{tally=~"unmatched_clicks|late_clicks"}[1h]))
          > 20 + 0.05 * scalar(max(delta(stream_bandit_events{tally="clicks"}[1h])))
          unless on (tally) (
            stream_bandit_events{tally="unmatched_clicks"} and on ()
            sum(max by (tally) (delta(stream_bandit_events{tally=~"unmatched_clicks|waiting_clicks"}[1h])))
            <= 20 + 0.05 * max(delta(stream_bandit_events{tally="clicks"}[1h]))
          )
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.tally }} are over 5% of credited clicks."
          action: Check that clicks carry their impression's id, and that the window is long enough.

      - alert: StreamBanditDeadLetters
        expr: sum(increase(stream_bandit_dead_letters_total[15m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Messages that cannot be used keep arriving.
          action: Run `stream-bandit dead-letters list`, which groups them by reason.

      - alert: StreamBanditMisfitRewards
        expr: sum(increase(stream_bandit_misfit_rewards_total[15m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Clicks lack the value or outcome that their experiment needs, and are worth 0.
          action: Run `stream-bandit report --all`, which names the experiment.

      - alert: StreamBanditOverALimit
        expr: sum(rate(stream_bandit_overflow_names_total[10m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: An experiment has too many active arms, segments, placements or categories to learn about each.
          action: "`stream-bandit status` names it. Look for a field whose values never repeat, such as a user id."

      - alert: StreamBanditNoService
        expr: absent(stream_bandit_service_ready == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No service is ready to decide.
          action: A new service needs Redis to load its snapshots.

      - alert: StreamBanditSnapshotsStale
        expr: stream_bandit_snapshot_age_seconds > 120
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} decides from old snapshots, and does not see pauses."
          action: Check Redis. Do not restart the service, which would lose the snapshots that it has.

      - alert: StreamBanditDecisionsUnpublished
        expr: sum(increase(stream_bandit_decisions_unpublished_total[5m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Some decisions were served, but are missing from the decisions topic.
          action: Check Kafka. Counts do not depend on that topic.

      - alert: StreamBanditLinkEventsLost
        expr: sum(increase(stream_bandit_link_events_lost_total[5m])) > 0
        labels: {severity: page}
        annotations:
          summary: Impressions or clicks from links never reached Kafka.
          action: Check Kafka. Do not restart services meanwhile, since their buffers are in memory.

      - alert: StreamBanditRequestsFailing
        expr: sum(rate(stream_bandit_http_errors_total{status=~"5.."}[5m])) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The service fails {{ $value | humanize }} requests a second.
          action: Its log gives the reason. Posting events needs Kafka, and managing needs Redis.

      # These three are for the campaign's team. A worker that has just started lacks their metrics for a while,
      # hence `last_over_time`.
      - alert: StreamBanditNoLiveArm
        expr: max by (experiment) (last_over_time(stream_bandit_experiment_health{health="no_live_arms"}[2m]))
        for: 5m
        labels: {severity: page, team: campaigns}
        annotations:
          summary: Every arm of {{ $labels.experiment }} is paused, so requests for it fail.
          action: Resume or add an arm, or archive the experiment. Its page shows who changed what.

      - alert: StreamBanditExperimentUnhealthy
        expr: >-
          max by (experiment, health)
          (last_over_time(stream_bandit_experiment_health{health=~"no_clicks|unlisted|misfit|crowded"}[2m]))
        for: 15m
        labels: {severity: ticket, team: campaigns}
        annotations:
          summary: "{{ $labels.experiment }} is not learning as it should: {{ $labels.health }}."
          action: Open it in the dashboard, or run `stream-bandit report`.

      - alert: StreamBanditWinnerFound
        expr: >-
          max by (experiment, arm) (last_over_time(stream_bandit_experiment_winner[2m]))
          and on (experiment) last_over_time(stream_bandit_experiment_live_arms[2m]) > 1
        for: 5m
        labels: {severity: info, team: campaigns}
        annotations:
          summary: "{{ $labels.experiment }} has a winner{{ with $labels.arm }}: {{ . }}{{ end }}."
          action: Ship it from the dashboard, or leave the experiment to go on learning.
