# Alert rules for the metrics of `sr_poll web`. They expect a scrape job named sr_poll.
groups:
  - name: sr_poll
    rules:
      - alert: SrPollPageDown
        expr: up{job="sr_poll"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "sr_poll web on {{ $labels.instance }} does not answer, so no other alert can fire"

      - alert: SrPollFailing
        expr: sr_poll_health{state="failing"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.program }} {{ $labels.config }} {{ $labels.feed }} is failing"

      - alert: SrPollLate
        expr: sr_poll_health{state="late"} == 1
        labels: {severity: warning}
        annotations:
          summary: "Files that {{ $labels.config }} {{ $labels.feed }} expects have not come"

      # Only what has run in the last week, so that a spare config stays quiet.
      - alert: SrPollStopped
        expr: sr_poll_running == 0 and max_over_time(sr_poll_running[7d]) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.program }} {{ $labels.config }} has stopped"

      - alert: SrPollLeftPaused
        expr: sr_poll_health{state="paused"} == 1
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.config }} {{ $labels.feed }} has been paused for 12 hours"

      - alert: SrPollBacklogGrowing
        expr: sr_poll_backlog > 100 and delta(sr_poll_backlog[30m]) >= 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.program }} {{ $labels.config }} {{ $labels.feed }} has {{ $value }} waiting, and is not catching up"

      - alert: SrPollFallingBehind
        expr: sr_poll_oldest_waiting_seconds > 3600 and sr_poll_queue_depth > 0 and sr_poll_running == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.program }} {{ $labels.config }} has work that has waited for over an hour"

      - alert: SrPollNobodyBound
        expr: sr_poll_held > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.config }} {{ $labels.feed }} holds {{ $value }} announcements that no queue is bound to"

      - alert: SrPollFailedFiles
        expr: sr_poll_failed > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.program }} {{ $labels.config }} {{ $labels.feed }} has {{ $value }} failed jobs or announcements"
