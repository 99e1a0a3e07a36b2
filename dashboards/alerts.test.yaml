# promtool test rules dashboards/alerts.test.yaml
#
# One sample a minute. `_x9` is nine missing samples, and `1x9` is ten samples of 1.
rule_files: [alerts.yaml]

tests:
  - name: the first fallback ever fires, the alert clears, and one more hours later fires again
    interval: 1m
    input_series:
      - series: guardrail_fallbacks_total{service_name="agent", guardrail_name="HR", guardrail_fallback="text_only"}
        values: _x10 1x289 2x20
    alert_rule_test:
      - { alertname: GuardrailFallback, eval_time: 9m }
      - alertname: GuardrailFallback
        eval_time: 10m
        exp_alerts: &one-fallback
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR, guardrail_fallback: text_only }
            exp_annotations:
              summary: "HR in agent: 1 text_only fallback(s) in 15m."
              runbook: docs/runbook.md#guardrailfallback
      - { alertname: GuardrailFallback, eval_time: 26m }
      - { alertname: GuardrailFallback, eval_time: 299m }
      - { alertname: GuardrailFallback, eval_time: 300m, exp_alerts: *one-fallback }

  - name: a fallback after a restart fires, though the count is the same as before
    interval: 1m
    input_series:
      - series: guardrail_fallbacks_total{service_name="agent", guardrail_name="HR", guardrail_fallback="text_only", collector_run="a"}
        values: 1x29 stale
      - series: guardrail_fallbacks_total{service_name="agent", guardrail_name="HR", guardrail_fallback="text_only", collector_run="b"}
        values: _x30 1x10
    alert_rule_test:
      - { alertname: GuardrailFallback, eval_time: 29m }
      - { alertname: GuardrailFallback, eval_time: 30m, exp_alerts: *one-fallback }

  - name: old fallbacks do not fire again after hours without a scrape
    interval: 1m
    input_series:
      - series: guardrail_fallbacks_total{service_name="agent", guardrail_name="HR", guardrail_fallback="text_only"}
        values: 7x29 stale _x300 7x20
    alert_rule_test:
      - { alertname: GuardrailFallback, eval_time: 335m }

  - name: one malformed file fires, and a rejected one does not count
    interval: 1m
    input_series:
      - series: guardrail_attachments_total{service_name="agent", guardrail_name="HR", guardrail_attachment_status="rejected"}
        values: 1x20
      - series: guardrail_attachments_total{service_name="agent", guardrail_name="HR", guardrail_attachment_status="malformed"}
        values: _x5 1x15
    alert_rule_test:
      - { alertname: GuardrailMalformedFiles, eval_time: 4m }
      - alertname: GuardrailMalformedFiles
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: 1 file(s) had no valid id in 15m, and went unjudged."
              runbook: docs/runbook.md#guardrailmalformedfiles

  - name: unjudged files page from three files and a tenth of those in scope
    interval: 1m
    input_series:
      - series: guardrail_attachments_total{service_name="agent", guardrail_name="HR", guardrail_attachment_status="rejected"}
        values: 2x10
      - series: guardrail_attachments_total{service_name="agent", guardrail_name="HR", guardrail_attachment_status="malformed"}
        values: _x3 1x7
      - series: guardrail_attachments_total{service_name="agent", guardrail_name="HR", guardrail_attachment_status="accepted"}
        values: 9x5 27x4
      - series: guardrail_attachments_total{service_name="agent", guardrail_name="HR", guardrail_attachment_status="gated"}
        values: 1000x10
    alert_rule_test:
      - { alertname: GuardrailFilesUnjudged, eval_time: 2m }
      - alertname: GuardrailFilesUnjudged
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: 25% of the files in scope went unjudged in 15m."
              runbook: docs/runbook.md#guardrailfilesunjudged
      - { alertname: GuardrailFilesUnjudged, eval_time: 6m }

  - name: errors page from three errors and a twentieth of the evaluations
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="timeout"}
        values: 2x2 3x7
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="violated"}
        values: 27x5 57x4
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="skipped"}
        values: 1000x10
    alert_rule_test:
      - { alertname: GuardrailErrors, eval_time: 2m }
      - alertname: GuardrailErrors
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: 10% of evaluations got no verdict in 15m."
              runbook: docs/runbook.md#guardrailerrors
      - { alertname: GuardrailErrors, eval_time: 6m }

  - name: an error that is ridden out fires, and one that stops the run does not
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", guardrail_error_allowed="false"}
        values: 5x10
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", guardrail_error_allowed="true"}
        values: _x5 1x5
    alert_rule_test:
      - { alertname: GuardrailUnchecked, eval_time: 4m }
      - alertname: GuardrailUnchecked
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: data went on unchecked after an error 1 time(s) in 15m."
              runbook: docs/runbook.md#guardrailunchecked

  - name: one refusal for want of a licence or a feature pages, and other errors do not
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", error_type="timeout"}
        values: 5x10
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", error_type="entitlements_missing"}
        values: _x5 1x5
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="PII", error_type="feature_disabled"}
        values: _x5 1x5
    alert_rule_test:
      - { alertname: GuardrailEntitlementLost, eval_time: 4m }
      - alertname: GuardrailEntitlementLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: agent, guardrail_name: HR, error_type: entitlements_missing }
            exp_annotations:
              summary: "HR in agent: the service refuses to evaluate (entitlements_missing)."
              runbook: docs/runbook.md#guardrailentitlementlost
          - exp_labels: { severity: critical, service_name: agent, guardrail_name: PII, error_type: feature_disabled }
            exp_annotations:
              summary: "PII in agent: the service refuses to evaluate (feature_disabled)."
              runbook: docs/runbook.md#guardrailentitlementlost

  - name: a slow guardrail fires after ten minutes, and a fast or seldom used one does not
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR"}
        values: 100+100x20
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="HR", le="15"}
        values: 90+90x20
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="HR", le="30"}
        values: 100+100x20
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="HR", le="+Inf"}
        values: 100+100x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="fast"}
        values: 100+100x20
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="fast", le="15"}
        values: 96+96x20
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="fast", le="30"}
        values: 100+100x20
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="fast", le="+Inf"}
        values: 100+100x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="seldom"}
        values: 1+1x20
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="seldom", le="30"}
        values: 0x20
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="seldom", le="+Inf"}
        values: 1+1x20
    alert_rule_test:
      - { alertname: GuardrailSlow, eval_time: 9m }
      - alertname: GuardrailSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: more than 5% of evaluations take over 15 s."
              runbook: docs/runbook.md#guardrailslow

  - name: a Collector that stays down pages, and a restart does not
    interval: 1m
    input_series:
      - series: up{job="guardtrace", instance="collector:8889"}
        values: 1 0 1 1 0x10
    alert_rule_test:
      - { alertname: GuardrailCollectorDown, eval_time: 1m }
      - alertname: GuardrailCollectorDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: guardtrace, instance: "collector:8889" }
            exp_annotations: &blind
              summary: Prometheus cannot scrape a Collector, so the other guardrail alerts are blind.
              runbook: docs/runbook.md#guardrailcollectordown

  - name: having no Collector to scrape pages
    interval: 1m
    alert_rule_test:
      - alertname: GuardrailCollectorDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: guardtrace }
            exp_annotations: *blind
