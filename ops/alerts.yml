# Prometheus alert rules for idem. docs/production.md explains them.
#
# Each rule reads both a program's own metrics and those of `idem serve`. Programs count their own
# calls, so their counts add up. Servers read the counts that they share, so theirs do not.
groups:
  - name: idem
    rules:
      - record: tool:idem_calls:increase5m
        expr: |
          sum by (job, tool) (increase(idem_calls_total[5m]))
          or
          sum by (job, idem_namespace, tool) (
            max by (job, idem_namespace, tool, event) (increase(idem_events_total{event=~"claimed|resent|replayed|held|conflict|in_doubt|in_flight|barred"}[5m]))
          )

      - record: tool:idem_duplicates:increase5m
        expr: |
          sum by (job, tool) (increase(idem_calls_total{outcome=~"replayed|held|conflict|in_flight|unknown|failed|rejected|partly|undone|result_unavailable"}[5m]))
          or
          sum by (job, idem_namespace, tool) (
            max by (job, idem_namespace, tool, event) (increase(idem_events_total{event=~"replayed|held|conflict|in_doubt|in_flight|barred"}[5m]))
          )

      # Both limits must be passed, so that neither a quiet tool nor a busy one pages for nothing.
      - alert: IdemDuplicateSurge
        expr: |
          tool:idem_duplicates:increase5m >= 20
          and
          tool:idem_duplicates:increase5m / tool:idem_calls:increase5m > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over a fifth of the calls of {{ $labels.tool }} are duplicates"
          description: "idem is suppressing them. Find what is retrying with `idem stats`."

      # Every process on a ledger reports the same records, hence max.
      - alert: IdemUnknownAgeing
        expr: max by (job, idem_namespace) (idem_oldest_unknown_seconds) > 900
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A record has been unknown for over 15 minutes"
          description: "Find it with `idem list --state unknown`, ask the provider, then `idem resolve`."

      # Each `unless` catches a series whose first sample already counts one.
      - alert: IdemSecondSuccess
        expr: |
          max by (job, idem_namespace) (
            increase(idem_warnings_total{kind="duplicate"}[15m]) > 0
            or
            (idem_warnings_total{kind="duplicate"} > 0 unless idem_warnings_total{kind="duplicate"} offset 15m)
            or
            increase(idem_events_total{event="duplicate"}[15m]) > 0
            or
            (idem_events_total{event="duplicate"} > 0 unless idem_events_total{event="duplicate"} offset 15m)
          )
        labels:
          severity: critical
        annotations:
          summary: "Two runs of one intent both succeeded"
          description: "Find the `duplicate` event with `idem audit`, and check the provider for a second effect."
