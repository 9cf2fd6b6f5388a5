"""Kubelet: its settings, its records, and the CPUs, memory and devices that it gives a pod."""
