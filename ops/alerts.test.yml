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
            exp_annotations: &surge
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

  - name: an old unknown record fires once for all processes, until it is resolved
    interval: 1m
    input_series:
      - series: idem_oldest_unknown_seconds{job="shop", instance="a"}
        values: 0+60x20 0x10
      - series: idem_oldest_unknown_seconds{job="shop", instance="b"}
        values: 0+60x20 0x10
    alert_rule_test:
      - { eval_time: 14m, alertname: IdemUnknownAgeing }
      - eval_time: 18m
        alertname: IdemUnknownAgeing
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: &ageing
              summary: A record has been unknown for over 15 minutes
              description: Find it with `idem list --state unknown`, ask the provider, then `idem resolve`.
      - { eval_time: 22m, alertname: IdemUnknownAgeing }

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
            exp_annotations: &twice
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

  - name: on servers, a surge fires for its namespace, and shared history counts once
    interval: 1m
    input_series:
      - series: idem_events_total{job="ledger", instance="a", idem_namespace="acme", tool="charge", event="claimed"}
        values: 0+20x20
      - series: idem_events_total{job="ledger", instance="a", idem_namespace="acme", tool="charge", event="settled"}
        values: 0+20x20
      - series: idem_events_total{job="ledger", instance="a", idem_namespace="acme", tool="charge", event="replayed"}
        values: 0+6x20
      - series: idem_events_total{job="ledger", instance="a", idem_namespace="globex", tool="charge", event="replayed"}
        values: 0+3x20
      - series: idem_events_total{job="ledger", instance="b", idem_namespace="globex", tool="charge", event="replayed"}
        values: 0+3x20
      - series: idem_events_total{job="ledger", instance="a", idem_namespace="initech", tool="charge", event="claimed"}
        values: 0+1000x20
      - series: idem_events_total{job="ledger", instance="a", idem_namespace="initech", tool="charge", event="replayed"}
        values: 0+50x20
    alert_rule_test:
      - eval_time: 15m
        alertname: IdemDuplicateSurge
        exp_alerts:
          - exp_labels: { job: ledger, idem_namespace: acme, tool: charge, severity: warning }
            exp_annotations: *surge

  - name: on servers, the other alerts name their namespace too
    interval: 1m
    input_series:
      - series: idem_oldest_unknown_seconds{job="ledger", idem_namespace="acme"}
        values: 0+60x70
      - series: idem_oldest_unknown_seconds{job="ledger", idem_namespace="globex"}
        values: 0x70
      - series: idem_events_total{job="ledger", instance="a", idem_namespace="acme", tool="charge", event="duplicate"}
        values: _x20 1x29 2x20
    alert_rule_test:
      - eval_time: 18m
        alertname: IdemUnknownAgeing
        exp_alerts:
          - exp_labels: &acme { job: ledger, idem_namespace: acme, severity: critical }
            exp_annotations: *ageing
      - eval_time: 22m
        alertname: IdemSecondSuccess
        exp_alerts: &acme_twice [{ exp_labels: *acme, exp_annotations: *twice }]
      - { eval_time: 45m, alertname: IdemSecondSuccess }
      - { eval_time: 52m, alertname: IdemSecondSuccess, exp_alerts: *acme_twice }
