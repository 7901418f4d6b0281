"""Wiring and people: whole jobs, and the command line."""
