# A launcher and four workers. They belong to two Jobs, so a label names their gang.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: training
spec:
  replicatedJobs:
    - name: launcher
      template:
        spec:
          template:
            metadata:
              labels: {numafit/gang: training}
              annotations: {numafit/gang-size: "5"}
            spec:
              schedulerName: numafit
              restartPolicy: Never
              containers:
                - name: launcher
                  image: registry.k8s.io/pause:3.10
                  resources:
                    requests: {cpu: 500m, memory: 256Mi}
    - name: workers
      template:
        spec:
          completions: 4
          parallelism: 4
          template:
            metadata:
              labels: {numafit/gang: training}
              annotations: {numafit/gang-size: "5"}
            spec:
              schedulerName: numafit
              restartPolicy: Never
              containers:
                - name: worker
                  image: registry.k8s.io/pause:3.10
                  resources:
                    limits: {cpu: 20, memory: 1Gi}
