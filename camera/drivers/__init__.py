"""Cameras, each behind the one interface in `interface`."""
