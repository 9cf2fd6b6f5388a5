"""Running a scenario of pods and nodes against a placement policy."""
