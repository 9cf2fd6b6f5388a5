# A pod is pinned when every request equals its limit and the CPUs are whole.
apiVersion: v1
kind: Pod
metadata:
  name: solver
  annotations:
    numafit/require: numa  # or l3; leave it out to take the best that there is
    numafit/wait: 10m      # and then run, even if split
spec:
  schedulerName: numafit
  containers:
    - name: solver
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 4, memory: 1Gi}
