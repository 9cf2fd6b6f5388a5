# Four ranks that start together or not at all. The Job is the gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: solver
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        numafit/gang-size: "4"
    spec:
      schedulerName: numafit
      restartPolicy: Never
      containers:
        - name: rank
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 20, memory: 1Gi}
