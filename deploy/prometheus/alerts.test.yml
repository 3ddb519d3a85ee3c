# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: only scheduled sweeps are overdue, and only theirs are failures worth an alert
    interval: 1m
    input_series:
      - { series: 'gpusweep_sweep_scheduled{sweep="nightly"}', values: "1 1" }
      - { series: 'gpusweep_last_run_age_seconds{sweep="nightly"}', values: "93590 93650" }
      - { series: 'gpusweep_last_run_age_seconds{sweep="by-hand"}', values: "900000 900060" }
      - { series: 'gpusweep_last_run_unexpected{sweep="nightly",suite="sort",target="h100/nvcc"}', values: "2 2" }
      - { series: 'gpusweep_last_run_unexpected{sweep="by-hand",suite="sort",target="h100/nvcc"}', values: "5 5" }
    alert_rule_test:
      - { eval_time: 0m, alertname: GpusweepSweepOverdue, exp_alerts: [] }
      - eval_time: 1m
        alertname: GpusweepSweepOverdue
        exp_alerts:
          - exp_labels: { severity: critical, sweep: nightly }
            exp_annotations: { summary: nightly has not finished a run for over 26 hours. }
      - eval_time: 1m
        alertname: GpusweepUnexpectedFailures
        exp_alerts:
          - exp_labels: { severity: warning, sweep: nightly, suite: sort, target: h100/nvcc }
            exp_annotations: { summary: 2 cases of sort failed unexpectedly on h100/nvcc. }

  - name: a suite that says nothing, a pattern that selects nothing and a toolchain that does not work are heard of
    interval: 1m
    input_series:
      - { series: 'gpusweep_sweep_scheduled{sweep="nightly"}', values: "1x31" }
      - { series: 'gpusweep_last_run_skipped_suite{sweep="nightly",suite="sort",model="h100"}', values: "1x31" }
      - { series: 'gpusweep_last_run_unmatched_pattern{sweep="nightly",pattern="gone*"}', values: "1x31" }
      - { series: 'gpusweep_agent_connected{agent="gpu01"}', values: "1x31" }
      - { series: 'gpusweep_target_usable{agent="gpu01",target="h100/nvcc"}', values: "0x31" }
    alert_rule_test:
      - eval_time: 1m
        alertname: GpusweepSuiteSkipped
        exp_alerts:
          - exp_labels: { severity: warning, sweep: nightly, suite: sort, model: h100 }
            exp_annotations: { summary: Every case of sort was skipped on h100. }
      - eval_time: 1m
        alertname: GpusweepPatternUnmatched
        exp_alerts:
          - exp_labels: { severity: warning, sweep: nightly, pattern: gone* }
            exp_annotations: { summary: No case of nightly matches gone*. }
      - eval_time: 31m
        alertname: GpusweepToolchainUnusable
        exp_alerts:
          - exp_labels: { severity: info, agent: gpu01, target: h100/nvcc }
            exp_annotations: { summary: gpu01 cannot use h100/nvcc. }
