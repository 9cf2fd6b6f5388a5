"""The cluster's view, reservations, checking predictions and carrying out plans."""
