"""Tools for developers. None is installed."""
