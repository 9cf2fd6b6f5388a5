"""Commands, their input files and terminal output."""
