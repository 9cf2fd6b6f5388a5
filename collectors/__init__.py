"""One source per file, read under a host root into plain values."""
