"""Kubernetes values: quantities, pods, nodes and selectors."""
