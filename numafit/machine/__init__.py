"""CPU sets, topology, scores and shapes."""
