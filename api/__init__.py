"""Serving HTTP: routes, Prometheus exposition and pages."""
