"""Tables and maps for a terminal."""
