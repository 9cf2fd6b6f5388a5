"""A mirror of the cluster's nodes, pods and agents, and the status built from it."""
