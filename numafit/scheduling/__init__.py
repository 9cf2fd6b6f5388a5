"""Choosing a node. The extender, the simulator and the planner all come here."""
