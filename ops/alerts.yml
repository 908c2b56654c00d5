# Prometheus alert rules for idem. docs/observability.md explains them.
groups:
  - name: idem
    rules:
      # Both limits must be passed, so that neither a quiet tool nor a busy one pages for nothing.
      - alert: IdemDuplicateSurge
        expr: |
          sum by (job, tool) (increase(idem_calls_total{outcome=~"replayed|held|conflict|in_flight|unknown|failed|result_unavailable"}[5m])) >= 20
          and
          sum by (job, tool) (increase(idem_calls_total{outcome=~"replayed|held|conflict|in_flight|unknown|failed|result_unavailable"}[5m]))
            / sum by (job, tool) (increase(idem_calls_total[5m])) > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over a fifth of the calls of {{ $labels.tool }} are duplicates"
          description: "idem is suppressing them. Find what is retrying with `idem stats`."

      # Every process on a ledger reports the same doubt, hence max.
      - alert: IdemDoubtAgeing
        expr: max by (job) (idem_oldest_doubt_age_seconds) > 900
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A call has been in doubt for over 15 minutes"
          description: "Find it with `idem list --state unknown`, ask the provider, then `idem resolve`."

      # The second half catches a process that counted one before it was first scraped.
      - alert: IdemSecondSuccess
        expr: |
          sum by (job) (
            increase(idem_warnings_total{kind="duplicate"}[15m]) > 0
            or
            (idem_warnings_total{kind="duplicate"} > 0 unless idem_warnings_total{kind="duplicate"} offset 15m)
          )
        labels:
          severity: critical
        annotations:
          summary: "Two runs of one intent both succeeded"
          description: "Find the `duplicate` event with `idem audit`, and check the provider for a second effect."
