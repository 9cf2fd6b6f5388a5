"""A node's snapshot, its placements and how they vary."""
