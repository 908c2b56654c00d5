# promtool test rules ops/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a surge fires for its tool alone, once it has lasted, and then clears
    interval: 1m
    input_series:
      - series: idem_calls_total{job="shop", instance="a", tool="charge", outcome="ran"}
        values: 0+10x40
      - series: idem_calls_total{job="shop", instance="a", tool="charge", outcome="replayed"}
        values: 0+3x20 60x19
      - series: idem_calls_total{job="shop", instance="b", tool="charge", outcome="held"}
        values: 0+3x20 60x19
      - series: idem_calls_total{job="shop", instance="a", tool="refund", outcome="ran"}
        values: 0+10x40
    alert_rule_test:
      - { eval_time: 6m, alertname: IdemDuplicateSurge }
      - eval_time: 15m
        alertname: IdemDuplicateSurge
        exp_alerts:
          - exp_labels: { job: shop, tool: charge, severity: warning }
            exp_annotations:
              summary: Over a fifth of the calls of charge are duplicates
              description: idem is suppressing them. Find what is retrying with `idem stats`.
      - { eval_time: 30m, alertname: IdemDuplicateSurge }

  - name: a small share, a small number and a tool's own errors are no surge
    interval: 1m
    input_series:
      - series: idem_calls_total{job="shop", tool="busy", outcome="ran"}
        values: 0+1000x20
      - series: idem_calls_total{job="shop", tool="busy", outcome="replayed"}
        values: 0+50x20
      - series: idem_calls_total{job="shop", tool="rare", outcome="replayed"}
        values: 0+1x20
      - series: idem_calls_total{job="shop", tool="broken", outcome="errored"}
        values: 0+100x20
    alert_rule_test:
      - { eval_time: 15m, alertname: IdemDuplicateSurge }

  - name: old doubt fires once for all processes, until it is resolved
    interval: 1m
    input_series:
      - series: idem_oldest_doubt_age_seconds{job="shop", instance="a"}
        values: 0+60x20 0x10
      - series: idem_oldest_doubt_age_seconds{job="shop", instance="b"}
        values: 0+60x20 0x10
    alert_rule_test:
      - { eval_time: 14m, alertname: IdemDoubtAgeing }
      - eval_time: 18m
        alertname: IdemDoubtAgeing
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations:
              summary: A call has been in doubt for over 15 minutes
              description: Find it with `idem list --state unknown`, ask the provider, then `idem resolve`.
      - { eval_time: 22m, alertname: IdemDoubtAgeing }

  - name: a second success fires at once, and other warnings do not
    interval: 1m
    input_series:
      - series: idem_warnings_total{job="shop", kind="duplicate"}
        values: 0x20 1x30
      - series: idem_warnings_total{job="shop", kind="background"}
        values: 0+1x50
    alert_rule_test:
      - { eval_time: 20m, alertname: IdemSecondSuccess }
      - eval_time: 21m
        alertname: IdemSecondSuccess
        exp_alerts: &second_success
          - exp_labels: { job: shop, severity: critical }
            exp_annotations:
              summary: Two runs of one intent both succeeded
              description: Find the `duplicate` event with `idem audit`, and check the provider for a second effect.
      - { eval_time: 45m, alertname: IdemSecondSuccess }

  - name: a second success before the first scrape fires too
    interval: 1m
    input_series:
      - series: idem_warnings_total{job="shop", kind="duplicate"}
        values: _x20 1x30
    alert_rule_test:
      - { eval_time: 22m, alertname: IdemSecondSuccess, exp_alerts: *second_success }
      - { eval_time: 45m, alertname: IdemSecondSuccess }
