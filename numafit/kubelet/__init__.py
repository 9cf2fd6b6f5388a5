"""What kubelet is told, what it records, and which CPUs it gives a pod."""
