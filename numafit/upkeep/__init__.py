"""Carrying out plans, and reclaiming."""
