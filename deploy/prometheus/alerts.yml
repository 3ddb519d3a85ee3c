# Sample alerts for a farm that runs its sweeps every night. Adapt the limits to yours.
groups:
  - name: gpusweep
    rules:
      - alert: GpusweepDown
        expr: up{job="gpusweep"} == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The coordinator does not answer, or refuses the token.

      - alert: GpusweepSweepOverdue
        expr: gpusweep_last_run_age_seconds > 26 * 3600 and gpusweep_sweep_scheduled == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.sweep }} has not finished a run for over 26 hours."

      - alert: GpusweepSweepNeverFinished
        expr: gpusweep_sweep_scheduled == 1 unless gpusweep_last_run_age_seconds
        for: 26h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.sweep }} is scheduled, and has no finished run."

      - alert: GpusweepUnexpectedFailures
        expr: gpusweep_last_run_unexpected > 0 and on (instance, sweep) gpusweep_sweep_scheduled == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} cases of {{ $labels.suite }} failed unexpectedly on {{ $labels.target }}."

      - alert: GpusweepCasesNotRun
        expr: gpusweep_last_run_results{outcome="not_run"} > 0 and on (instance, sweep) gpusweep_sweep_scheduled == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} cases of {{ $labels.suite }} were not run on {{ $labels.target }}."

      - alert: GpusweepSuiteSkipped
        expr: gpusweep_last_run_skipped_suite and on (instance, sweep) gpusweep_sweep_scheduled == 1
        labels: { severity: warning }
        annotations:
          summary: "Every case of {{ $labels.suite }} was skipped on {{ $labels.model }}."

      - alert: GpusweepPatternUnmatched
        expr: gpusweep_last_run_unmatched_pattern and on (instance, sweep) gpusweep_sweep_scheduled == 1
        labels: { severity: warning }
        annotations:
          summary: "No case of {{ $labels.sweep }} matches {{ $labels.pattern }}."

      - alert: GpusweepToolchainUnusable
        expr: gpusweep_target_usable{target=~".+/.+"} == 0 and on (instance, agent) gpusweep_agent_connected == 1
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.agent }} cannot use {{ $labels.target }}."

      - alert: GpusweepJobsBlocked
        expr: gpusweep_jobs{state="blocked"} > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "No agent can take the jobs for {{ $labels.target }}."

      - alert: GpusweepGpuUnusable
        expr: gpusweep_gpus{state="unusable"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} has {{ $value }} {{ $labels.model }} GPUs out of use."

      # Leave this one out if your agents come and go as batch jobs.
      - alert: GpusweepAgentGone
        expr: gpusweep_agent_connected == 0 unless gpusweep_agent_drained == 1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.agent }} is not connected."

      - alert: GpusweepStoreLarge
        expr: gpusweep_store_bytes > 50e9
        labels: { severity: info }
        annotations:
          summary: The state folder holds over 50 GB.
