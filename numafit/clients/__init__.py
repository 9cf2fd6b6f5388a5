"""Talking to the Kubernetes API and to numafit's own servers."""
