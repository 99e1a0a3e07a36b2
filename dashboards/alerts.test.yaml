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
      - series: guardrail_attachments_total{service_name="agent", guardrail_name="HR", guardrail_attachment_status="reused"}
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

  - name: errors page from three errors and a twentieth of the evaluations, and each kind is named
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="unauthorized", guardrail_error_allowed="false"}
        values: 2x10
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="rate_limited", guardrail_error_allowed="false"}
        values: _x3 1x7
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="violated"}
        values: 27x5 57x4
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="skipped"}
        values: 1000x10
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="cancelled"}
        values: 1000x10
    alert_rule_test:
      - { alertname: GuardrailErrors, eval_time: 2m }
      - alertname: GuardrailErrors
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: agent, guardrail_name: HR, error_type: unauthorized }
            exp_annotations:
              summary: "HR in agent: runs are failing with unauthorized, 2 time(s) in 15m."
              runbook: docs/runbook.md#guardrailerrors
          - exp_labels: { severity: critical, service_name: agent, guardrail_name: HR, error_type: rate_limited }
            exp_annotations:
              summary: "HR in agent: runs are failing with rate_limited, 1 time(s) in 15m."
              runbook: docs/runbook.md#guardrailerrors
      - { alertname: GuardrailErrors, eval_time: 6m }

  - name: an outage that a guard rides out warns and does not page
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="timeout", guardrail_error_allowed="true"}
        values: _x5 30x5
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="timeout", guardrail_error_allowed="false"}
        values: 1x10
    alert_rule_test:
      - { alertname: GuardrailUnchecked, eval_time: 4m }
      - alertname: GuardrailUnchecked
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR, error_type: timeout }
            exp_annotations:
              summary: "HR in agent: data went on unchecked after timeout, 30 time(s) in 15m."
              runbook: docs/runbook.md#guardrailunchecked
      - { alertname: GuardrailErrors, eval_time: 5m }

  - name: nothing that a shadow guard meets pages, or counts as unchecked or as a jump
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_mode="shadow", guardrail_outcome="passed"}
        values: 10+10x30 310x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_mode="shadow", guardrail_outcome="violated", guardrail_action="block"}
        values: _x31 100+100x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="timeout", guardrail_error_allowed="false", guardrail_mode="shadow"}
        values: _x31 100+100x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="feature_disabled", guardrail_error_allowed="true", guardrail_mode="shadow"}
        values: _x31 100+100x20
      - series: guardrail_attachments_total{service_name="agent", guardrail_name="HR", guardrail_mode="shadow", guardrail_attachment_status="rejected"}
        values: _x31 100+100x20
    alert_rule_test:
      - { alertname: GuardrailBlockingMost, eval_time: 40m }
      - { alertname: GuardrailViolationsJumped, eval_time: 40m }
      - { alertname: GuardrailErrors, eval_time: 40m }
      - { alertname: GuardrailUnchecked, eval_time: 40m }
      - { alertname: GuardrailEntitlementLost, eval_time: 40m }
      - { alertname: GuardrailFilesUnjudged, eval_time: 40m }

  - name: errors on windows of a streamed answer, and history that is too large, stop no run
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", guardrail_subject="window", error_type="timeout", guardrail_error_allowed="false"}
        values: 30x5
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", guardrail_subject="window", error_type="timeout", guardrail_error_allowed="true"}
        values: 30x5
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", guardrail_subject="history", error_type="too_large", guardrail_error_allowed="false"}
        values: 30x5
    alert_rule_test:
      - { alertname: GuardrailErrors, eval_time: 5m }
      - { alertname: GuardrailUnchecked, eval_time: 5m }

  - name: an open breaker fires, and clears three minutes after it has closed
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="timeout", guardrail_error_allowed="false"}
        values: 5x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="error", error_type="breaker_open", guardrail_error_allowed="false"}
        values: _x5 10 20x14
    alert_rule_test:
      - { alertname: GuardrailBreakerOpen, eval_time: 4m }
      - alertname: GuardrailBreakerOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: the client has stopped asking a failing service, 20 time(s) in 3m."
              runbook: docs/runbook.md#guardrailbreakeropen
      - { alertname: GuardrailBreakerOpen, eval_time: 9m }

  - name: a new version that blocks every run pages, though the old one passed more
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_version="old", guardrail_outcome="passed"}
        values: 100+100x60 6100x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_version="new", guardrail_outcome="violated", guardrail_action="block"}
        values: _x61 5+5x19
    alert_rule_test:
      - { alertname: GuardrailBlockingMost, eval_time: 61m }
      - alertname: GuardrailBlockingMost
        eval_time: 62m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: agent, guardrail_name: HR, guardrail_version: new }
            exp_annotations:
              summary: "HR in agent: version new stopped 100% of what it judged in 15m."
              runbook: docs/runbook.md#guardrailblockingmost
      - { alertname: GuardrailViolationsJumped, eval_time: 61m }
      - alertname: GuardrailViolationsJumped
        eval_time: 62m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: 10 violations in 15m, over three times the usual share."
              runbook: docs/runbook.md#guardrailviolationsjumped

  - name: a rule that always logs, flagged history and skipped checks are not blocked runs
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="audit", guardrail_outcome="violated", guardrail_action="log"}
        values: 100+100x60
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="passed", guardrail_subject="turn"}
        values: 10+10x60
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="violated", guardrail_action="block", guardrail_subject="history"}
        values: _x50 100+100x10
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="skipped", guardrail_skip_reason="sampled_out"}
        values: _x50 100+100x10
    alert_rule_test:
      - { alertname: GuardrailBlockingMost, eval_time: 60m }
      - { alertname: GuardrailViolationsJumped, eval_time: 60m }
      - { alertname: GuardrailErrors, eval_time: 60m }
      - { alertname: GuardrailLeftOff, eval_time: 60m }

  - name: violations that grow with the traffic are no jump, and a share that grows fourfold is
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="busier", guardrail_outcome="passed"}
        values: 95+95x59 6650+950x19
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="busier", guardrail_outcome="violated", guardrail_action="block"}
        values: 5+5x59 350+50x19
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="passed"}
        values: 95+95x59 5780+80x19
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_outcome="violated", guardrail_action="log"}
        values: 5+5x59 320+20x19
    alert_rule_test:
      - { alertname: GuardrailViolationsJumped, eval_time: 59m }
      - alertname: GuardrailViolationsJumped
        eval_time: 74m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: 300 violations in 15m, over three times the usual share."
              runbook: docs/runbook.md#guardrailviolationsjumped
      - { alertname: GuardrailBlockingMost, eval_time: 74m }

  - name: a guard that goes silent while runs go on fires, and sooner where there are many runs
    interval: 1m
    input_series:
      - series: guardrail_runs_total{service_name="agent"}
        values: 2+2x239
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR"}
        values: 4+4x59 240x179
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="kept"}
        values: 4+4x239
      - series: guardrail_runs_total{service_name="nightly"}
        values: 1x9 2x9 3x9 4x9 5x9 6x9 7x9 8x9 9x9 10x9 11x9 12x9 13x9 14x9 15x9 16x9 17x9 18x9 19x9 20x9 21x9 22x9 23x9 24x9
      - series: guardrail_evaluations_total{service_name="nightly", guardrail_name="HR"}
        values: 1x9 2x9 3x9 4x9 5x9 6x189
    alert_rule_test:
      - { alertname: GuardrailSilent, eval_time: 73m }
      - alertname: GuardrailSilent
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: runs go on, but this guardrail is no longer evaluated."
              runbook: docs/runbook.md#guardrailsilent
      - alertname: GuardrailSilent
        eval_time: 178m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: runs go on, but this guardrail is no longer evaluated."
              runbook: docs/runbook.md#guardrailsilent
          - exp_labels: { severity: warning, service_name: nightly, guardrail_name: HR }
            exp_annotations:
              summary: "HR in nightly: runs go on, but this guardrail is no longer evaluated."
              runbook: docs/runbook.md#guardrailsilent

  - name: an idle service, a finished job, a seldom reached guard and an ended trial are not silent guards
    interval: 1m
    input_series:
      - series: guardrail_runs_total{service_name="idle"}
        values: 2+2x59 120x179
      - series: guardrail_evaluations_total{service_name="idle", guardrail_name="HR"}
        values: 4+4x59 240x179
      - series: guardrail_runs_total{service_name="job"}
        values: 1x239
      - series: guardrail_evaluations_total{service_name="job", guardrail_name="HR"}
        values: 500x239
      - series: guardrail_runs_total{service_name="agent"}
        values: 10+10x239
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="rare tool"}
        values: 1x30 2x208
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="trial", guardrail_mode="shadow"}
        values: 10+10x59 600x179
    alert_rule_test:
      - { alertname: GuardrailSilent, eval_time: 30m }
      - { alertname: GuardrailSilent, eval_time: 90m }
      - { alertname: GuardrailSilent, eval_time: 200m }

  - name: a guard that is off for an hour fires, and one that is back on, or off for some tenants, does not
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_mode="enforce"}
        values: 1+1x9 10x90 11+1x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR", guardrail_mode="off"}
        values: _x10 1+1x90 91x20
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="mixed", guardrail_mode="off"}
        values: 1+1x120
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="mixed", guardrail_mode="enforce"}
        values: 1+1x120
    alert_rule_test:
      - { alertname: GuardrailLeftOff, eval_time: 65m }
      - alertname: GuardrailLeftOff
        eval_time: 75m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: the guard has been off for an hour, and skipped 60 check(s) in it."
              runbook: docs/runbook.md#guardrailleftoff
      - { alertname: GuardrailLeftOff, eval_time: 102m }
      - { alertname: GuardrailSilent, eval_time: 75m }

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

  - name: a slow guardrail fires at once and clears on recovery, and a fast or seldom used one does not fire
    interval: 1m
    input_series:
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="HR"}
        values: 100+100x40
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="HR", le="15"}
        values: 100+100x9 1000x4 1100+100x25
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="HR", le="30"}
        values: 100+100x40
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="HR", le="+Inf"}
        values: 100+100x40
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="fast"}
        values: 100+100x40
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="fast", le="15"}
        values: 96+96x40
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="fast", le="30"}
        values: 100+100x40
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="fast", le="+Inf"}
        values: 100+100x40
      - series: guardrail_evaluations_total{service_name="agent", guardrail_name="seldom"}
        values: 1+1x40
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="seldom", le="15"}
        values: 0x40
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="seldom", le="30"}
        values: 1+1x40
      - series: guardrail_evaluation_duration_seconds_bucket{service_name="agent", guardrail_name="seldom", le="+Inf"}
        values: 1+1x40
    alert_rule_test:
      - { alertname: GuardrailSlow, eval_time: 9m }
      - alertname: GuardrailSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_name: HR }
            exp_annotations:
              summary: "HR in agent: more than 5% of evaluations take over 15 s."
              runbook: docs/runbook.md#guardrailslow
      - { alertname: GuardrailSlow, eval_time: 17m }
      - { alertname: GuardrailSlow, eval_time: 21m }
      - { alertname: GuardrailSlow, eval_time: 25m }

  - name: the first dropped span fires, and old ones do not
    interval: 1m
    input_series:
      - series: guardrail_telemetry_dropped_total{service_name="agent", guardrail_telemetry_kind="routine_span"}
        values: _x5 40x30
    alert_rule_test:
      - { alertname: GuardrailTelemetryDropped, eval_time: 4m }
      - alertname: GuardrailTelemetryDropped
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: agent, guardrail_telemetry_kind: routine_span }
            exp_annotations:
              summary: "agent dropped 40 routine_span(s) in 15m, so reports may lack some runs."
              runbook: docs/runbook.md#guardrailtelemetrydropped
      - { alertname: GuardrailTelemetryDropped, eval_time: 21m }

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
