# Kueue decides when the Job may have its quota, and numafit where its ranks go.
apiVersion: batch/v1
kind: Job
metadata:
  name: queued-solver
  labels:
    kueue.x-k8s.io/queue-name: user-queue  # one of your LocalQueues
spec:
  suspend: true  # until Kueue admits it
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
