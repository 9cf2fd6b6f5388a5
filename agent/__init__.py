"""The node's snapshot, noticing change, usage windows, history and events."""
