"""A cluster as the Kubernetes API and the agents describe it."""
