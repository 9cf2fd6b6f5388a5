"""See, measure and avoid L3 and NUMA fragmentation of pinned Kubernetes pods."""
