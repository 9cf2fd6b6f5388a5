# Only where the scheduler is installed: when its pod is gone, so is every series that it serves.
groups:
  - name: numafit-scheduler
    rules:
      - alert: NumafitSchedulerDown
        expr: (count(numafit_extender_api_connected) or vector(0)) < 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "numafit's scheduler is down, so pods that name it stay pending."
