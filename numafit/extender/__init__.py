"""The scheduler extender: its verbs, reservations and binding."""
