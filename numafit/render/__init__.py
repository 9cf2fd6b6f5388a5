"""JSON shapes, pictures and terminal tables."""
